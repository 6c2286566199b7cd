"""Every limit on size and nesting. docs/limits.md says what happens past each one."""

MAX_RANK = 32
MAX_INTEGER = 2**63 - 1
MAX_BIT_WIDTH = 2**16
MAX_EXPRESSION_DEPTH = 64
MAX_EXPRESSION_SIZE = 2_000
MAX_REGION_DEPTH = 64
MAX_CONSTANT_ELEMENTS = 2**26
MAX_MOVE_DEPTH = 100
MAX_TRACE_STEPS = 100_000
MAX_EXPANDED_OPS = 2_000_000
MAX_RUN_ELEMENTS = 2**28
MAX_LOOP_ITERATIONS = 1_000_000
MAX_CALL_DEPTH = 32
MAX_THREADS = 1024
MAX_INLINED_OPS = 100_000
MAX_DUMP_BYTES = 2**30
MAX_AFFINE_TERMS = 256
# What a budget takes a `?` axis for, in unrolled tiles and in loops.
ASSUMED_AXIS = 256
ASSUMED_LOOP_AXIS = 4096
MAX_NESTED_REGIONS = 16
MAX_OPS_IN_A_REGION = 512
MAX_REFUSED_NESTS = 16
# In percent of a block's arithmetic.
MAX_REPEATED_WORK = 10
MAX_FORMULA_SIZE = 200
MAX_VALID_SYMBOLS = 64
MAX_NARROWING_WORK = 4096
MAX_PROOF_CASES = 64
MAX_CHECKED_INDEX = 2**40
MAX_PATHS = 64
MAX_MEMORIES = 32
MAX_TARGET_NUMBER = 2**48
MAX_COMMANDS = 1_000_000
MAX_WAIT_DISTANCE = 8
MAX_STAGES = 8
# Kernels compute positions along an axis in 32 bits, and the sum of two must fit.
MAX_GPU_AXIS = 2**30
MAX_GPU_PROGRAMS = 2**31 - 1
CHECK_SECONDS = 30.0
# New objects between two runs of Python's collector. Nearly all are IR that stays.
OBJECTS_PER_COLLECTION = 1_000_000
# The terms of one block of a sum are packed together, and should stay in the cache.
MAX_SUM_BLOCK = 1024
