"""What other tools and people call their files, and what they leave in place of the data."""

import re

# What Hadoop, Spark, Hive, Dask and Delta Lake leave beside a table's files.
LEFTOVER = re.compile(
    r"_temporary|_SUCCESS|_(common_|spark_)?metadata|_(started|committed)_\w+|_tmp\..+"
    r"|_delta_log|_change_data|_symlink_format_manifest|.*_\$folder\$"
)
# What Hugging Face's datasets writes beside the data.
DATASETS_METADATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
DATASETS_CACHE = re.compile(r"cache-\w+\.arrow")
# Notes about the data.
NOTES = re.compile(
    r"(read_?me|licen[cs]e|copying|notice|changelog|citation|requirements|(md5|sha\d+|check)sums?)"
    r"(\.(txt|text|md|rst))?",
    re.IGNORECASE,
)
# What follows a data file's name in that of its checksum, index, lock, backup or description.
COMPANION = re.compile(
    r"~|\.(crc|md5|sha\d*|sig|asc|idx|index|lock|meta(data)?|dvc|bak|orig|old)"
    r"|.*\.(html?|md|pdf|png|jpe?g|py|ipynb|ya?ml)"
)
# Tables in formats that fastbatch does not read.
UNREAD_TABLES = {".orc", ".avro", ".xlsx", ".xls", ".ods", ".tfrecord", ".tfrecords", ".lance"}
UNREAD_TABLES |= {".h5", ".hdf5", ".sqlite", ".db", ".duckdb", ".mds", ".msgpack", ".vortex"}
# Files that may hold anything: an archive, or a name with no extension.
ANY_CONTENT = {"", ".zip", ".tar", ".tgz", ".7z", ".rar", ".pkl", ".pickle"}
# How the Hub and TensorFlow Datasets name a table's files: train-00002-of-00041.parquet.
NUMBERED = re.compile(r"(?P<stem>.+)[-.](?P<number>[0-9]+)-of-(?P<count>[0-9]+)[-.].*")
# A split's name, as a word in a path in lower case.
SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train|training)|(?P<test>test|testing|holdout|heldout)"
    r"|(?P<validation>validation|valid|val|dev|eval|evaluation))(?:set|data)?(?![a-z])"
)
# Tables whose log tells which of their Parquet files count: the log's folder, and how the name of
# something in that folder ends.
TABLE_LOGS = {
    "Delta": ("_delta_log", ""),
    "Hudi": (".hoodie", ""),
    "Iceberg": ("metadata", ".metadata.json"),
    "Paimon": ("snapshot", "LATEST"),
}
# The folders that such a table has between its top and its files.
PARTITION = re.compile(r".+=.*|data|(bucket-)?[0-9-]+")

LFS_POINTER = re.compile(rb"version https://git-lfs\S+\s+oid ")
ARCHIVE = re.compile(rb"PK\x03\x04|.{257}ustar[\0 ][0 ][0\0]", re.DOTALL)  # zip and tar
# What a server sends in place of a file: a page, an object store's error, or a few words.
ERROR_PAGE = re.compile(
    rb"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html[\s>]|error>)"
    rb"|\s*([45]\d\d:? )?((entry |repository )?not found|forbidden|unauthorized|access denied"
    rb"|too many requests|invalid username or password)\.?\s*\Z",
    re.IGNORECASE,
)
MARKUP_SUFFIXES = (".html", ".htm", ".xhtml", ".xml")
# The keys of a URL's query that choose a file. Any other may be a signature, which changes.
FILE_KEYS = ("id", "file", "file_id", "fileid", "filename", "name", "path", "part", "page", "shard")
