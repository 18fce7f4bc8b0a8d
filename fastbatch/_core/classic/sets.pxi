# Makes a batch's `DataSet` in compiled code, unless the user has overridden how that is done.


def batch_reader(cls, ragged, general):
    """A function that equals `general(ds, idxs)`, and calls it for all but a plain dict of columns.

    It does the work of three methods of `cls`, so it checks at each call that none was replaced.
    """
    init, get_data_size, get_by_idxs = cls.__init__, cls.get_data_size, cls.get_by_idxs
    new, take, follow = object.__new__, take_columns, add_followed

    def read_batch(ds, tuple idxs not None):
        method = ds.get_by_idxs
        if not (
            PyMethod_Check(method)
            and <object>PyMethod_GET_FUNCTION(method) is get_by_idxs
            and <object>PyMethod_GET_SELF(method) is ds
            and cls.__init__ is init
            and cls.get_data_size is get_data_size
        ):
            return general(ds, idxs)
        data = ds.data
        if not (type(data) is dict and data and idxs):
            return general(ds, idxs)
        data, shared, length_key = take(data, idxs, ragged), ds.shared, ds.length_key
        follow(data, shared)
        batch = new(cls)
        batch.data = data
        batch.data_type = ds.data_type
        batch.shared = shared
        batch.valid_idxs = range(len(idxs))
        batch.num_examples = len(idxs)
        if isinstance(length_key, str):
            batch.length_key = length_key
        return batch

    return read_batch
