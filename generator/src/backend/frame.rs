//! What a body keeps in its stack frame: variables of one word, and vectors.

use std::mem::offset_of;

use kernelgen_runtime::internal::Task;

use crate::int::Size;

pub const VARIABLES: usize = 256;
/// The first variables are the words of the task that bodies read. The sizes of the call follow, if it has any.
pub const TASK_WORDS: usize = offset_of!(Task, follows) / size_of::<usize>();
/// The vectors that an emitter may put aside.
pub const STASHED_VECTORS: i64 = 64;

const VECTOR_BYTES: i64 = 64;
/// The offset of the vectors that are spilled around a routine. They end where the stash starts.
pub const SPILLS_AT: i64 = VARIABLES as i64 * 8;
pub const STASH_AT: i64 = SPILLS_AT + 32 * VECTOR_BYTES;
pub const BYTES: i64 = STASH_AT + STASHED_VECTORS * VECTOR_BYTES;

/// The variable that holds a size of the call.
pub fn size_variable(size: Size) -> usize {
    TASK_WORDS + size.word()
}
