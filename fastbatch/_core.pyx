"""The compiled core: it checks buffers, calls the kernels in csrc/, and raises their errors.

Each file in _core/ covers one topic. They are included below and compiled as one module, so they
share these imports and one namespace.
"""

import functools
import itertools
import math
import os
import sys
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence, Set
from numbers import Real

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo, PyObject_CheckBuffer
from cpython.dict cimport PyDict_Copy, PyDict_GetItemWithError, PyDict_Next
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_AsTuple, PyList_Check, PyList_New
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cpython.method cimport PyMethod_Check, PyMethod_GET_FUNCTION, PyMethod_GET_SELF
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.pystate cimport PyThreadState
from cpython.ref cimport Py_INCREF
from cpython.sequence cimport PySequence_Check, PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.math cimport INFINITY
from libc.stdint cimport (
    INT32_MAX, INT64_MAX, INT64_MIN, UINT32_MAX, UINT64_MAX, int32_t, int64_t, uint32_t, uint64_t,
    uintptr_t,
)
from libc.string cimport memchr, memcpy, memset

cnp.import_array()


cdef enum:
    MAX_AXES = 32  # the limit of NumPy 1
    ITEMS_BETWEEN_SIGNALS = 1 << 16  # how often a loop over Python objects checks for Ctrl-C

cdef cnp.dtype BOOL = np.dtype(bool), FLOAT64 = np.dtype(np.float64)
cdef cnp.dtype INT32 = np.dtype(np.int32), INT64 = np.dtype(np.int64)

# A file may use the C types and the constants of the files above it.

# What every binding needs.
include "_core/status.pxi"
include "_core/gil.pxi"
include "_core/cpus.pxi"
include "_core/runtime.pxi"
include "_core/buffers.pxi"
include "_core/integers.pxi"
include "_core/fingerprint.pxi"
include "_core/filemap.pxi"
include "_core/texts.pxi"

# Reading rows that are held as Python objects.
include "_core/objects.pxi"
include "_core/vectors.pxi"
include "_core/values.pxi"
include "_core/nesting.pxi"

# Planners, which read only lengths.
include "_core/order.pxi"
include "_core/histogram.pxi"
include "_core/batches.pxi"
include "_core/buckets.pxi"
include "_core/packing.pxi"
include "_core/budgets.pxi"
include "_core/balance.pxi"
include "_core/rules.pxi"
include "_core/blend.pxi"

# Copying rows into batches.
include "_core/rows.pxi"
include "_core/casts.pxi"
include "_core/fill.pxi"
include "_core/placing.pxi"
include "_core/padding.pxi"
include "_core/unpadding.pxi"
include "_core/gather.pxi"
include "_core/layouts.pxi"
include "_core/blocks.pxi"
include "_core/runs.pxi"
include "_core/windows.pxi"
include "_core/read_ahead.pxi"

# Grouping the rows of a table.
include "_core/scatter.pxi"

# The loops over Python objects that serve `grouper` and the classic methods of `DataSet`.
include "_core/classic/containers.pxi"
include "_core/classic/columns.pxi"
include "_core/classic/groups.pxi"
include "_core/classic/leaves.pxi"
include "_core/classic/paths.pxi"
include "_core/classic/sets.pxi"
