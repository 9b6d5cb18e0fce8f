import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.records.tf_parser import TensorColumns


def test_columns_stack_in_the_order_asked_for_wherever_they_lie():
    columns = TensorColumns({"e": tf.constant([5, 50]), "f": tf.constant([6, 60])})
    columns.set_stacked(["a", "b", "c"], tf.constant([[1, 10], [2, 20], [3, 30]]))
    columns.set_stacked(["d"], tf.constant([[4, 40]]))
    assert columns.stacked(list("cfdaeb")).numpy().T.tolist() == [[3, 6, 4, 1, 5, 2], [30, 60, 40, 10, 50, 20]]
    assert {name: int(column[0]) for name, column in columns.items()} == dict(zip("abcdef", range(1, 7), strict=True))


def test_a_copy_changes_alone():
    columns = TensorColumns()
    columns.set_stacked(["a", "b"], tf.constant([[1], [2]]))
    copy = TensorColumns(columns)
    copy["a"] = tf.constant([9])
    np.testing.assert_array_equal([columns.stacked("ab"), copy.stacked("ab")], [[[1], [2]], [[9], [2]]])


def test_the_graph_does_not_grow_with_the_columns():
    def operations(count):
        names = [str(number) for number in range(count)]

        def every_other(stack):
            columns = TensorColumns()
            columns.set_stacked(names, stack)
            return columns.stacked(names[::2])

        traced = tf.function(every_other, autograph=False).get_concrete_function(tf.TensorSpec([count, None]))
        return len(traced.graph.get_operations())

    assert operations(1000) == operations(4)
