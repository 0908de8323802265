//! Assembles and maps the `dynasm!` source of a body. Nothing else maps executable memory.

use alloc::string::ToString;
use std::sync::OnceLock;

#[cfg(target_arch = "aarch64")]
use dynasmrt::aarch64::Aarch64Relocation as Relocation;
use dynasmrt::mmap::MutableBuffer;
#[cfg(target_arch = "x86_64")]
use dynasmrt::x64::X64Relocation as Relocation;
use dynasmrt::{DynasmApi, DynasmLabelApi, ExecutableBuffer, VecAssembler};

use crate::error::Error;
use crate::instruction_cache::publish_code;
use crate::schedule::Function;

/// A body's source, and its machine code from the first use on.
pub struct Assembly {
    source: fn(&mut Assembler),
    code: OnceLock<Result<ExecutableBuffer, Error>>,
}

impl Assembly {
    /// `source` emits a function that starts at its first byte.
    pub const fn new(source: fn(&mut Assembler)) -> Self {
        Self { source, code: OnceLock::new() }
    }

    /// The machine code, which starts a page and is executable.
    pub fn code(&self) -> Result<&[u8], Error> {
        let code = self.code.get_or_init(|| {
            self.assemble().map_err(|error| Error::Assembly { reason: error.to_string() })
        });
        code.as_deref().map_err(Error::clone)
    }

    pub(crate) fn function(&'static self) -> Result<Function, Error> {
        // SAFETY: the mapping is executable, and is never removed from a `static`.
        Ok(unsafe { core::mem::transmute::<*const u8, Function>(self.code()?.as_ptr()) })
    }

    fn assemble(&self) -> std::io::Result<ExecutableBuffer> {
        let mut assembler = Assembler(VecAssembler::new(0));
        (self.source)(&mut assembler);
        let bytes = assembler.0.finalize().map_err(std::io::Error::other)?;
        let mut buffer = MutableBuffer::new(bytes.len())?;
        buffer.set_len(bytes.len());
        buffer.copy_from_slice(&bytes);
        buffer.make_exec().inspect(|code| publish_code(code))
    }
}

/// What `dynasm!` emits into.
///
/// A body makes thousands of calls. dynasmrt's own methods are inlined into each, which takes the
/// optimiser minutes; these never are.
pub struct Assembler(VecAssembler<Relocation>);

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        $(
            #[doc = concat!("`", stringify!($name), "` of dynasmrt's assemblers.")]
            #[inline(never)]
            pub fn $name(&mut self, $($argument: $type),*) {
                self.0.$name($($argument),*);
            }
        )*
    };
}

impl Assembler {
    forward! {
        extend(bytes: &[u8]);
        push(value: u8);
        push_u16(value: u16);
        push_u32(value: u32);
        push_u64(value: u64);
        push_i8(value: i8);
        push_i16(value: i16);
        push_i32(value: i32);
        push_i64(value: i64);
        align(alignment: usize, filler: u8);
        global_label(name: &'static str);
        local_label(name: &'static str);
        global_reloc(name: &'static str, target: isize, field: u8, origin: u8, kind: u8);
        forward_reloc(name: &'static str, target: isize, field: u8, origin: u8, kind: u8);
        backward_reloc(name: &'static str, target: isize, field: u8, origin: u8, kind: u8);
    }
}
