"""The write_tfrecords step."""

from shapeline.components.lib.artifacts.types import Findings, Input, Output, Records, Schema, Table
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.wording import counted

from .settings import RecordSettings


def write_tfrecords(
    table: Input[Table],
    schema: Input[Schema],
    findings: Input[Findings],
    records: Output[Records],
    settings: RecordSettings,
) -> None:
    """Write the accepted rows as sharded tf.Examples, with a manifest that describes them."""
    from .from_table import write_accepted_rows

    manifest = write_accepted_rows(table, Contract.read(schema), findings, records, settings)
    shards = manifest.shards
    records.metadata.update({f"{split}_rows": manifest.rows(split) for split in manifest.splits})
    progress.detail(
        f"Wrote {sum(shard.rows for shard in shards):,} records in {counted(len(shards), 'shard')}"
        f" ({sum(shard.bytes for shard in shards) / 1e6:,.2f} MB)."
    )
