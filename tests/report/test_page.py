import itertools
import os
import random
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
import pytest
from playwright.sync_api import expect, sync_playwright

import fs_spark
from fs_spark.cli.parser import parse_arguments
from fs_spark.report import lookup, term_sections
from tests.support import make_table

HTML_INJECTION = "</script><script>alert(1)</script><img src=x onerror=alert(2)><b>"
LONG_NAME = "a_class_whose_name_goes_on_" * 5
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
PAPER_WIDTH = 624  # US Letter, inside margins of an inch
MAX_RIGHT_EDGE_SCRIPT = "(nodes) => Math.max(...nodes.map((node) => node.getBoundingClientRect().right))"
BOX_EDGES = (("left", "right"), ("top", "bottom"))
OPTIONS_BY_CASE = {
    "select": {"examples": 2, "method": "chi,ig", "k": 40},
    "groups": {"group_by": "split", "per_class": True, "method": "llr", "examples": 2, "k": 15},
    "train": {"split_col": "split", "slice_by": "label"},
    "evaluate": {"k": "5,50", "folds": 2, "classifier": "svm,nb,centroid", "keep": "text"},
    "cluster": {"clusters": 3, "examples": 1},
    "clusterings": {"clusters": 3, "method": "df,chi", "k": "10,40"},
    "keywords": {"keep": "text", "k": 3},
    "threshold": {"threshold": 1},
    "count": {},
}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def open_report(browser, tmp_path):
    contexts = []
    unexpected_events = []
    path = tmp_path / "page.html"

    def open_page(run, **device):
        run.to_html(path)
        contexts.append(browser.new_context(offline=True, **device))
        page = contexts[-1].new_page()
        for event in ("dialog", "pageerror"):
            page.on(event, unexpected_events.append)
        page.on("request", lambda request: request.url == path.as_uri() or unexpected_events.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert unexpected_events == []


@pytest.fixture(scope="module")
def corpus(topics):
    labels = [{"a": HTML_INJECTION, "b": "好评", "c": LONG_NAME}[label] for label in topics["label"].to_pylist()]
    labels[::5] = labels[::5][::-1]  # Label noise, so that evaluate reports mistakes.
    texts = [text.replace("a1 ", "<img> ").replace("b1 ", "干净 ") for text in topics["text"].to_pylist()]
    return pa.table({"label": labels, "text": texts, "split": topics["split"]})


@pytest.fixture(scope="module")
def runs(corpus):
    job_by_case = {"groups": "select", "clusterings": "evaluate", "threshold": "keywords"}
    runs_by_case = {
        name: getattr(fs_spark, job_by_case.get(name, name))(corpus, tokenizer="whitespace", **options)
        for name, options in OPTIONS_BY_CASE.items()
    }
    vectors = fs_spark.vectorize(corpus, tokenizer="whitespace", keep="text")
    baseline, candidate = (fs_spark.train(corpus[:size], tokenizer="whitespace") for size in (20, 120))
    runs_by_case["compare"] = fs_spark.compare(corpus, baseline=baseline, model=candidate, slice_by="label")
    return runs_by_case | {"similar": fs_spark.similar(corpus, vectors=vectors, k=2)}


def make_topic_corpus(class_count):
    """Return `class_count` classes whose sizes increase with the sort order of their labels."""
    rng = random.Random(0)
    rows = [
        (f"c{class_index:02}", " ".join(f"w{class_index}x{rng.randrange(4)}" for _ in range(6)))
        for class_index in range(class_count)
        for _ in range(8 + class_index // 3)
    ]
    return make_table(rows).append_column(
        "split", pa.array("train" if index % 3 else "test" for index in range(len(rows)))
    )


def get_texts(page, selector):
    return page.locator(selector).all_text_contents()


def find_section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def get_traces(page, title):
    return find_section(page, title).locator("[data-figure]").first.evaluate("(chart) => chart.data")


def test_a_clustering_comparison_plots_each_metric_against_the_fraction_of_terms(runs, open_report):
    page = open_report(runs["clusterings"])
    rows = runs["clusterings"].results.to_pylist()
    for title, metric in [("F", "f_measure"), ("Cohesiveness", "cohesiveness")]:
        traces_by_name = {trace["name"]: trace for trace in get_traces(page, f"{title} against the share of terms")}
        assert traces_by_name["chi"]["y"] == [row[metric] for row in rows if row["method"] == "chi"]
        assert traces_by_name["df"]["x"] == [row["share"] for row in rows if row["method"] == "df"]
        assert set(traces_by_name["all terms"]["y"]) == {rows[0][metric]}


def test_the_evaluation_chart_has_error_bars_and_saves_as_svg_with_its_legend(runs, open_report):
    page = open_report(runs["evaluate"])
    rows = [row for row in runs["evaluate"].summary.to_pylist() if (row["method"], row["classifier"]) == ("chi", "nb")]
    trace = next(trace for trace in get_traces(page, "Macro-F1 against k") if trace["name"] == "chi, ltc, nb")
    upper_bounds = [y + error for y, error in zip(trace["y"], trace["error_y"]["array"], strict=True)]
    assert dict(zip(trace["x"], upper_bounds, strict=True)) == pytest.approx(
        {row["k"]: row["macro_f1_high"] for row in rows}
    )
    assert get_traces(page, "Stability against k")[0]["y"] == [
        row["stability"] for row in sorted(rows, key=lambda row: row["k"])
    ]
    with page.expect_download() as download:
        find_section(page, "Macro-F1 against k").get_by_role("button", name="Save as SVG").click()
    svg = ElementTree.parse(download.value.path()).getroot()
    assert (download.value.suggested_filename, svg.tag.endswith("svg")) == ("macro-f1-against-k.svg", True)
    assert "chi, ltc, nb" in svg.itertext()
    assert svg.findall(".//*[@class='yerror']")


def test_slices_are_listed_with_their_intervals(runs, open_report):
    for job in ("train", "compare"):
        text = find_section(open_report(runs[job]), "By label").inner_text()
        for row in runs[job].slices.to_pylist():
            assert f"[{100 * row['macro_f1_low']:.1f}, {100 * row['macro_f1_high']:.1f}]" in text


@pytest.mark.parametrize("job", [*OPTIONS_BY_CASE, "similar", "compare"])
def test_a_page_has_a_header_fits_a_phone_and_escapes_html(job, runs, open_report):
    page = open_report(runs[job], **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("td:visible").evaluate_all(MAX_RIGHT_EDGE_SCRIPT) <= 390
    arguments = shlex.split(get_texts(page, "header dd")[-1])
    assert parse_arguments([*arguments, "--out", "run"])[0] == runs[job].manifest["job"]
    assert page.locator("h1 + .lead").count() == 1
    assert get_texts(page, "header dt")[-3:] == ["Data", "Date", "Settings"]
    assert "360 documents" in page.inner_text("header")
    assert page.locator("body img, body b").count() == 0
    assert HTML_INJECTION not in runs[job]._repr_html_()
    plots = page.locator(".nsewdrag").evaluate_all("(plots) => plots.map((plot) => plot.getBBox().width)")
    assert all(width > 200 for width in plots)
    if job != "cluster":  # The cluster map has arbitrary axes, which are hidden.
        assert len(get_texts(page, ".xtitle")) == len(get_texts(page, ".ytitle")) == len(plots)


def test_terms_do_not_wrap_and_a_swipe_over_a_chart_scrolls_the_page(review_table, open_report):
    page = open_report(fs_spark.select(review_table, method="llr", per_class=True, phrases=True, k=30), **PHONE)
    heights = page.locator("header .term").evaluate_all("(terms) => terms.map((term) => term.offsetHeight)")
    assert (len(heights), max(heights) < 1.5 * min(heights)) == (10, True)
    chart = page.locator("[data-figure]").first
    chart.evaluate("(chart) => chart.scrollIntoView()")
    axis_ranges_script = "(chart) => [chart.layout.xaxis.range, chart.layout.yaxis.range]"
    initial_ranges = chart.evaluate(axis_ranges_script)
    initial_scroll_y = page.evaluate("scrollY")
    cdp_session = page.context.new_cdp_session(page)
    for event_type, y in [("touchStart", 300), *(("touchMove", y) for y in range(280, 100, -20))]:
        cdp_session.send(
            "Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [{"x": 250 - y // 10, "y": y}]}
        )
    cdp_session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert page.evaluate("scrollY") > initial_scroll_y + 50
    assert chart.evaluate(axis_ranges_script) == initial_ranges


@pytest.mark.parametrize(("job", "lookup_table"), [("evaluate", "mistakes"), ("cluster", "terms")])
def test_printing_clips_no_chart_or_table(job, lookup_table, runs, open_report):
    page = open_report(runs[job])
    page.locator("#all").dispatch_event("click")
    page.emulate_media(media="print")
    # A browser applies the print layout without firing a resize event.
    page.add_style_tag(content=f"body {{ width: {PAPER_WIDTH}px }}")
    assert page.locator("svg.main-svg, table").evaluate_all(MAX_RIGHT_EDGE_SCRIPT) <= PAPER_WIDTH
    assert page.locator("#rows tr").count() == len(runs[job].to_arrow(lookup_table)) > 16
    assert page.locator(".wide").evaluate_all("(boxes) => boxes.every((box) => box.scrollHeight <= box.clientHeight)")


def test_printing_expands_the_lists(runs, open_report):
    page = open_report(runs["groups"])
    assert page.locator(".item:visible").count() < page.locator(".item").count()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator(".item:visible").count() == page.locator(".item").count()


def test_a_term_opens_its_examples_in_its_group(runs, open_report):
    page = open_report(runs["groups"])
    page.click("header a:text-is('test')")
    item = find_section(page, "test").locator(".item", has=page.locator(".term:text-is('干净')"))
    assert item.locator("blockquote:visible").count() == 0
    item.locator("summary").click()
    expected_examples = [
        row for row in runs["groups"].examples.to_pylist() if (row["group"], row["term"]) == ("test", "干净")
    ]
    assert (
        item.locator("blockquote:visible").all_text_contents()
        == [row["text"] + row["id"] for row in expected_examples]
        != []
    )


@pytest.mark.parametrize("job", ["select", "evaluate", "cluster", "keywords"])
def test_a_page_contains_no_document_text_by_default(job, corpus, tmp_path):
    options = {name: value for name, value in OPTIONS_BY_CASE[job].items() if name not in ("examples", "keep")}
    getattr(fs_spark, job)(corpus, **options).to_html(tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text("utf-8")
    assert [text for text in corpus["text"].to_pylist() if text[-15:] in html] == []


def test_two_classes_get_a_scatter_plot_whose_points_open_examples(open_report):
    rows = [("neg", "bad both"), ("neg", "bad"), ("neg", "bad"), ("neg", "bad"), ("pos", "good both")] * 2
    rows += [("pos", "good bad")] + [("pos", "good")] * 13
    page = open_report(fs_spark.select(make_table(rows), method="chi", examples=1))
    (trace,) = get_traces(page, "The two sides' rates")
    assert dict(zip(trace["text"], zip(trace["x"], trace["y"], strict=True), strict=True))["bad"] == (
        1,
        (1 / 16) ** 0.5,
    )
    assert get_texts(page, ".xtitle")[0] == "documents of neg with the term"
    page.locator(".point").first.click(force=True)
    expect(page.locator(".picked blockquote")).to_contain_text("bad")


def test_a_comparison_header_lists_new_rising_and_falling_terms(open_report, tmp_path):
    reference = fs_spark.count(make_table([("a", "down"), ("a", "down"), ("a", "down up")] * 10), tmp_path / "old")
    page = open_report(
        fs_spark.select(make_table([("a", "up fresh"), ("a", "up"), ("a", "up down")] * 10), against=reference)
    )
    assert get_texts(page, ".lead")[1:] == ["New: fresh", "Rising: up", "Falling: down"]
    assert "by chance" in page.inner_text("header")
    assert get_texts(page, ".item .number") == ["33.3% vs 0%", "100.0% vs 33.3%", "33.3% vs 100.0%"]


def test_search_has_exact_match_and_an_empty_state_and_is_restored_on_back_navigation(runs, open_report):
    page = open_report(runs["groups"])
    page.fill("#search", "a1")
    assert set(get_texts(page, "#rows summary")) >= {"a10", "a11"}
    page.check("#exact")
    assert (page.locator("#rows tr").count(), page.inner_text("#status")) == (0, 'Nothing matches "a1".')
    page.fill("#search", "干净 test")
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("#search"), page.is_checked("#exact")) == ("干净 test", True)
    assert get_texts(page, "#rows summary") == ["干净"]


def test_a_truncated_lookup_keeps_the_top_rows_per_method_and_reports_truncation(topics, open_report, monkeypatch):
    monkeypatch.setattr(lookup, "MAX_ROWS", 4)
    page = open_report(fs_spark.select(topics, method="chi,ig", k=20))
    assert get_texts(page, "#rows td:last-child") == ["chi", "chi", "ig", "ig"]
    assert "best-ranked 4 of 40 rows" in page.inner_text("body")
    assert "top 20 terms" in find_section(page, "How far the methods agree").inner_text()


def test_thirty_clusters_each_have_a_colour_a_label_and_their_terms(open_report):
    run = fs_spark.cluster(make_topic_corpus(30), clusters=30, examples=1, restarts=1)
    page = open_report(run, **PHONE)
    cluster_ids = [str(index) for index in range(30)]
    assert len({trace["marker"]["color"] for trace in get_traces(page, "Clusters")}) == 30
    assert get_texts(page, ".annotation-text") == cluster_ids
    names = run.manifest["findings"]["cluster_names"]
    assert get_texts(page, ".card h3") == [f"{cluster_id}. {names[cluster_id]}" for cluster_id in cluster_ids]
    assert page.locator(".card blockquote").count() == 30
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_ninety_classes_are_truncated_to_the_largest_and_each_limit_is_reported(open_report, monkeypatch):
    monkeypatch.setattr(term_sections, "MAX_LISTS", 30)
    page = open_report(fs_spark.train(make_topic_corpus(90), split_col="split", ngrams=1), **PHONE)
    assert set(get_texts(page, ".card h3")) == {f"c{class_index}" for class_index in range(60, 90)}
    assert find_section(page, "Precision and recall").locator("tbody tr").count() == 90
    assert {"c87", "c88", "c89"} <= set(find_section(page, "Confusion").locator(".ytick").all_text_contents())
    assert all(f"largest {shown_count} of 90 classes" in page.inner_text("body") for shown_count in (10, 25, 30))
    assert "AUC 1.000" in page.inner_text(".lead")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_evaluate_traces_have_distinct_colours_and_mistakes_include_texts(review_table, open_report):
    run = fs_spark.evaluate(review_table, k="5,50", folds=2, classifier="svm,nb,centroid", keep="text")
    page = open_report(run)
    colors = [trace["line"]["color"] for trace in get_traces(page, "Macro-F1 against k")]
    assert len(set(colors)) == len(colors) == 16
    assert run.mistakes["text"][0].as_py()[:100] in find_section(page, "Mistakes").locator("li").first.text_content()


@pytest.mark.parametrize("search", ["cmim", "ga"])
def test_a_search_curve_is_non_decreasing_and_plotted_with_the_baseline(search, topics, open_report):
    page = open_report(fs_spark.select(topics, method="chi", k=5, search=search, evaluations=40))
    search_trace, baseline_trace = get_traces(page, "The search's progress")
    assert all(previous <= current for previous, current in itertools.pairwise(search_trace["y"]))
    assert (baseline_trace["name"], baseline_trace["y"][-1] <= search_trace["y"][-1]) == ("chi alone", True)
    assert "for chi alone" in page.inner_text("header")


def test_a_keywords_page_lists_keywords_per_document(runs, open_report):
    expected_terms = runs["keywords"].keywords["term"][:3].to_pylist()
    assert open_report(runs["keywords"]).locator("li").first.locator(".term").all_text_contents() == expected_terms


def test_evaluate_and_cluster_write_a_report_to_the_run_directory(runs):
    for run in (runs["evaluate"], runs["cluster"]):
        assert "<h2>Look up the" in Path(run.path, "report.html").read_text("utf-8")


def test_a_class_lists_its_best_terms_that_rank_higher_in_another_class(open_report, tmp_path):
    rows = [("world", "usa")] * 30 + [("army", "usa")] * 24 + [("army", "tank")] * 6 + [("sport", "ball")] * 200
    path = tmp_path / "news.csv"
    path.write_text("label,text\n" + "".join(f"{label},{'so ' * 20}{term} news.\n" for label, term in rows))
    page = open_report(fs_spark.select(path, method="chi", k=3, examples=1), **PHONE)
    page.click("nav a:text-is('army')")
    card = page.locator(":target")
    assert card.locator("h3, .term").all_text_contents() == ["army", "usa", "tank"]
    assert card.locator(".number").first.text_content() == "80.0% vs 13.0%"
    assert card.locator("blockquote").first.text_content() == f"…{'so ' * 12}usa news.news.csv:31"
    assert "Top terms by chi-square (chi)" in get_texts(page, "h2")


def test_a_model_page_has_training_sizes_distinct_class_labels_and_definitions(open_report):
    corpus = make_topic_corpus(3)
    labels = [f"complaint_{label}_by_customer" for label in corpus["label"].to_pylist()]
    run = fs_spark.train(corpus.set_column(0, "label", pa.array(labels)), split_col="split", ngrams=1)
    page = open_report(run, **PHONE)
    assert page.locator(".card .note").first.inner_text().startswith("Shares of the 5 documents")
    confusion = find_section(page, "Confusion")
    assert len(set(confusion.locator(".ytick text").all_text_contents())) == 3
    assert {text[3:] for text in confusion.locator(".names span").all_text_contents()} == set(labels)
    assert {"cc", "nb-idf", "svm", "macro-F1"} <= set(get_texts(page, "#glossary dt"))


def test_a_comparison_names_its_sides_gives_ratios_and_lists_numbers_apart(open_report, tmp_path):
    (tmp_path / "old.txt").write_text("fine\nfine\nfine leak\n" * 10)
    (tmp_path / "new.txt").write_text("1 leak 2\n1 leak 2\n1 fine 2\n" * 10)
    page = open_report(fs_spark.select(tmp_path / "new.txt", against=tmp_path / "old.txt", format="lines"), **PHONE)
    assert get_texts(page, "header dt")[:2] == ["Input", "Reference"]
    assert get_texts(page, "header dd")[:2] == [f"{tmp_path / name}: 30 documents" for name in ("new.txt", "old.txt")]
    assert get_texts(page, ".lead .term") == ["leak", "fine"]
    assert get_texts(page, ".ratio") == ["ratio 2", "ratio 0.333"]
    assert page.locator(".card").last.locator("h3, .term").all_text_contents() == ["Numbers", "1", "2"]


def test_a_long_mistake_expands_and_its_middle_is_searchable(open_report):
    rows = [(label, f"{label} w{index}") for label in ("good", "bad") for index in range(20)]
    long_text = f"{'good ' * 500}needle{' good' * 500}"
    run = fs_spark.evaluate(make_table([*rows, ("bad", long_text)]), k=2, folds=2, recipe=False, keep="text")
    page = open_report(run, **PHONE)
    assert "logarithmic TF-IDF weights (ltc)" in page.inner_text(".lead")
    page.fill("#search", "needle")
    for container in (find_section(page, "Mistakes"), page.locator("#rows")):
        assert "needle" not in container.inner_text()
        container.locator("summary").click()
        assert long_text in container.inner_text()


def test_forty_cluster_labels_do_not_overlap_on_a_phone(open_report):
    page = open_report(fs_spark.cluster(make_topic_corpus(40), clusters=40, restarts=1), **PHONE)
    boxes = page.locator(".annotation rect.bg").evaluate_all(
        "(nodes) => nodes.map((node) => node.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) == 40
    for first, second in itertools.combinations(boxes, 2):
        gaps = (max(first[low], second[low]) - min(first[high], second[high]) for low, high in BOX_EDGES)
        assert max(gaps) >= 0
    assert {"NMI", "purity"} <= set(get_texts(page, "#glossary dt"))
