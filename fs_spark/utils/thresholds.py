"""Every size at which a job partitions its work or takes another code path. None of them changes a result.

Read them as `thresholds.NAME` at the time of use, so that a test can scale them all down and run the large-input
paths on small data. Input limits, sample sizes and other sizes that change a result are not thresholds: they stay
beside their code.
"""

# Reading
MAX_SPLIT_BYTES = 48 << 20
MIN_SPLIT_BYTES = 256 << 10
MIN_RESUMABLE_SPLIT_BYTES = 8 << 20
BATCH_BYTES = 4 << 20
MAX_BATCH_ROWS = 65_536
MIN_ROW_GROUP_SLICE_BYTES = 200_000
PERSISTED_BATCH_BYTES = 32 << 20
MIN_COMPACTED_BUCKET_BYTES = 64 << 20  # From this size, --dedupe drops copies while it merges a bucket.
MAX_WHOLE_HADOOP_FILE_BYTES = 32 << 20  # A larger file is split, if its format allows.
INFERENCE_BATCH_FILES = 256  # The driver holds the heads of this many files at a time.
MAX_VERIFIED_BYTES = 256 << 20  # `load` verifies a larger run's files only as each is read.

# Tokenizing. A block closes at the first of the three limits, which together bound a task's memory.
MAX_BLOCK_ENTRIES = 16_000_000
MAX_BLOCK_TERMS = 1_800_000  # One more slice then still fits a table of 2^21 slots.
MAX_BLOCK_DOCUMENTS = 2_000_000
MAX_WEIGHTED_BLOCK_ENTRIES = 4_000_000  # Weighting a block allocates several float64 arrays.
TEXT_SLICE_BYTES = 500_000  # A slice's working arrays then stay in the CPU cache.
MAX_POOLED_ANALYZER_SYMBOLS = 500_000
MIN_SKETCHED_BYTES = 16 << 20  # From this corpus size, n-grams are sketched first, and not all are persisted.
MAX_PERSISTED_NGRAM_BYTES = 256 << 20  # Above this corpus size, each pass tokenizes again.

# Counting
BYTES_PER_SHARD = 64 << 20
MIN_BYTES_PER_SHARD = 2 << 20
STORED_BYTES_PER_SHARD = 32 << 20
MIN_COMPACTION_PAIRS = 3_000_000
MAX_STATS_COPIES = 64  # With more shards, a second stage costs less than sending the class sizes to each shard.
MAX_GROUP_PAIRS_PER_TASK = 3_000_000  # A larger group is scored shard by shard, as a whole corpus is.
TERM_PAIRS_PER_SHARD = 4_000_000

# Selecting
SCORE_TILE_CELLS = 100_000  # A score's temporary arrays then stay in the CPU cache.
MAX_DRIVER_FEATURES = 2_000_000  # More rows than this are sorted and written by the executors.
MAX_ROUND_ROBIN_CANDIDATES = 500_000  # per pass, unless k is larger
MIN_CLASSES_FOR_SHARED_QUEUES = 32
ROWS_PER_SORT_RANGE = 1_000_000

# Text mining
OUTPUT_SLICE_BYTES = 32 << 20  # An output that repeats the input's columns is built in slices of this size.

# Curation
KEY_BLOCK_BYTES = 32 << 20  # dedupe sorts and shuffles band keys in blocks of about this size.
MAX_PERSISTED_ROW_BYTES = 2 << 30  # Above this input size, dedupe reads files three times, and persists no rows.
MAX_BROADCAST_ROW_MASK_BITS = 32_000_000  # With more documents, a set of rows is joined to the shards by a shuffle.

# Fitting and predicting
MIN_WEIGHT_TABLE_ENTRIES = 10_000  # From this many entries, local weights are looked up by count.
MAX_DRIVER_FIT_BYTES = 160 << 20  # Larger training data goes to the distributed solver.
MAX_COEFFICIENTS_PER_PASS = 1_000_000
MAX_SCORES_PER_BATCH = 2_000_000
MAX_EXPLAINED_OCCURRENCES = 1_000_000  # Each occurrence of a feature takes about 200 bytes of temporary arrays.
MAX_KNN_CELLS_PER_BATCH = 10_000_000
DISTANCE_TILE_CELLS = 2_000_000
MAX_DENSE_ENTRIES_PER_BATCH = 300_000
MAX_BROADCAST_ENTRIES = 2_000_000  # Up to this size, evaluate broadcasts the corpus, and a task runs a whole trial.

# Engines
MAX_MEMORY_BYTES = 256 << 20  # Above this, an in-process persisted or shuffled dataset spills to disk.
CHUNK_BYTES = 2 << 20
FETCH_PAGE_BYTES = 48 << 20  # A Spark job returns about this much to the driver at most.
MAX_DESCRIPTION_BYTES = 1 << 20  # A larger item of `parallelize` is data, which a pass should not receive again.
MIN_CLUSTER_CORES = 16  # Tasks are planned for at least this many, unless the cluster's settings give a limit.
MAX_CLOSURE_BYTES = 200_000  # Through Connect, a larger broadcast value is uploaded as an artifact.
ROWS_PER_FRAME_PARTITION = 100_000
OUTPUT_FILE_BYTES = 64 << 20
MIN_DISTRIBUTED_PASS_BYTES = 24 << 20  # A smaller pass takes less time than Spark takes to schedule it.
MARKER_BATCH_FILES = 64  # The driver holds the summaries of this many finished shards at a time.
REDUCE_FAN_IN = 32  # One task combines at most this many task results.
