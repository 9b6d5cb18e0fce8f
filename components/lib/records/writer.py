from shapeline.components.lib.records.shards import write_shard as write_shard  # ALIAS
