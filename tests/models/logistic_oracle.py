import numpy as np
import scipy.sparse
from sklearn.linear_model import LogisticRegression


class LogisticOracle:
    """scikit-learn's logistic regression with liblinear's objective, in which the intercept is penalized too."""

    def __init__(self, cost):
        self.cost = cost

    def fit(self, rows, labels, weights):
        # The cost scales the weights, since its parameter has different names in scikit-learn 1.9 and 1.10.
        weights = self.cost * (np.ones(len(labels)) if weights is None else weights)
        rows_with_constant = scipy.sparse.hstack([rows, np.ones((len(labels), 1))], "csr")
        model = LogisticRegression(fit_intercept=False, solver="newton-cg", tol=1e-9)
        coefficients = model.fit(rows_with_constant, labels, weights).coef_
        self.coef_ = coefficients[:, :-1]
        self.intercept_ = coefficients[:, -1]

    def decision_function(self, rows):
        return rows @ self.coef_[0] + self.intercept_[0]
