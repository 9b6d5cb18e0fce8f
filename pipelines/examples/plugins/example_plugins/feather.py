import pyarrow as pa

from shapeline.components import Format


def read_feather(stream):
    file = pa.ipc.open_file(stream)
    for number in range(file.num_record_batches):
        yield file.get_batch(number)


FEATHER = Format(name="Feather", suffixes=("feather",), read=read_feather)
