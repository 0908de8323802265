//! The files of one body: its schedule, and its code in one of three forms.

use kernelgen_runtime::internal::portable::Convolution;
use kernelgen_runtime::internal::{Counting, Schedule, Sequence, Stage};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::rust::{self, number};
use super::{constants, linked};
use crate::problem::Isa;
use crate::program::Program;
use crate::spec::Bodies;

/// A private module of a kernel, named like its ISA, whose `CODE` the runtime takes.
pub struct BodyFiles {
    pub isa: Isa,
    pub schedule: Schedule,
    /// One for each of [`BodyFiles::paths`].
    pub texts: Vec<String>,
}

impl BodyFiles {
    /// Its files, relative to the kernel's folder.
    pub fn paths(isa: Isa, form: Bodies) -> Vec<String> {
        let mut paths = vec![format!("{isa}.rs")];
        paths.extend((isa != Isa::Portable && form == Bodies::Linked).then(|| assembler_file(isa)));
        paths
    }

    pub fn machine_code(program: Program, kernel: &str, form: Bodies) -> Self {
        let (isa, convention) = (program.isa, program.architecture().convention);
        let texts = match form {
            Bodies::Linked => {
                let name = assembler_file(isa);
                let module = module(
                    &format!("The `{isa}` body, whose machine code is in `{name}`."),
                    quote!(Task, USES_SEH),
                    &program.schedule,
                    quote!(Entry::Linked(body)),
                    quote! {
                        #[unsafe(naked)]
                        unsafe extern #convention fn body(_task: *const Task) {
                            ::core::arch::naked_asm!(include_str!(#name), body = sym body, seh = const USES_SEH as u8)
                        }
                    },
                );
                vec![module, linked::source(&program, kernel)]
            }
            Bodies::Dynasm => {
                let module = module(
                    &format!(
                        "The `{isa}` body, which is assembled when a kernel first picks it.\n\n\
                         It is an `extern {convention:?} fn(*const Task)`. Instructions that dynasm lacks \
                         appear as bytes. Nothing checks an edit: it must stay within the tensors."
                    ),
                    quote!(Assembler, Assembly, dynasm),
                    &program.schedule,
                    quote!(Entry::Dynasm(&ASSEMBLY)),
                    quote!(
                        static ASSEMBLY: Assembly = Assembly::new(assemble);
                    ),
                );
                vec![module + "\n" + &program.dynasm_source()]
            }
        };
        Self { isa, schedule: program.schedule, texts }
    }

    /// On the targets of the `cfg` predicate `last_resort`, it is not specialised: that would take
    /// most of an optimised build's time, for a body that hardly any CPU picks.
    pub fn portable(
        convolution: &Convolution,
        schedule: Schedule,
        last_resort: Option<TokenStream>,
    ) -> Self {
        let convolution = constants::tokens(convolution, &quote!(runtime));
        let safety = rust::comment("SAFETY: the runtime makes the tasks from the schedule above.");
        let mut call = quote!(execute(&CONVOLUTION, task));
        let mut imports = quote!(execute);
        let mut docs =
            "The `portable` body: the runtime's loop nest, inlined with this kernel's constants."
                .to_owned();
        if let Some(targets) = last_resort {
            call = quote!(if cfg!(#targets) { execute_shared(&CONVOLUTION, task) } else { #call });
            imports = quote!({execute, execute_shared});
            docs += "\n\nWhere machine code serves all but the oldest CPUs, it calls a shared copy \
                     instead, which builds faster.";
        }
        let module = module(
            &docs,
            quote!(Task),
            &schedule,
            quote!(Entry::Rust(body)),
            quote! {
                const CONVOLUTION: runtime::internal::portable::Convolution = #convolution;

                unsafe fn body(task: &Task) {
                    use runtime::internal::portable::#imports;
                    #safety
                    unsafe { #call }
                }
            },
        );
        Self { isa: Isa::Portable, schedule, texts: vec![module] }
    }
}

fn assembler_file(isa: Isa) -> String {
    format!("{isa}.s")
}

/// A body's module, where `imports` are those that `entry` and `items` need of `internal`.
fn module(
    docs: &str,
    imports: TokenStream,
    schedule: &Schedule,
    entry: TokenStream,
    items: TokenStream,
) -> String {
    let docs = rust::inner_docs(docs);
    let Schedule { packed_bytes, shared_bytes, local_bytes, pack, run, counting } = schedule;
    let counting = counting.map_or(quote!(None), |Counting { id, planned }| {
        let (id, planned) = (number(id), number(planned));
        quote!(Some(runtime::internal::Counting { id: #id, planned: #planned }))
    });
    let [packed_bytes, shared_bytes, local_bytes] =
        [packed_bytes, shared_bytes, local_bytes].map(number);
    let pack = stages(pack);
    let rounds: Vec<_> = (1..=run.len()).map(|number| format_ident!("ROUND_{number}")).collect();
    let threads = run.iter().map(|sequence| {
        match (number(*sequence.threads.start()), *sequence.threads.end()) {
            _ if sequence.threads == Sequence::ALWAYS => quote!(Sequence::ALWAYS),
            (fewest, usize::MAX) => quote!(#fewest..=usize::MAX),
            (fewest, most) => {
                let most = number(most);
                quote!(#fewest..=#most)
            }
        }
    });
    let counts = run.iter().map(|sequence| number(sequence.rounds));
    let run = run.iter().map(|sequence| stages(&sequence.stages));
    rust::format(quote! {
        #docs

        use super::runtime;
        use runtime::internal::{Code, Cow, Entry, Schedule, Sequence, Stage, #imports};

        pub(super) static CODE: Code = Code {
            schedule: Schedule {
                packed_bytes: #packed_bytes,
                shared_bytes: #shared_bytes,
                local_bytes: #local_bytes,
                pack: Cow::Borrowed(PACK),
                run: Cow::Borrowed(RUN),
                counting: #counting,
            },
            entry: #entry,
        };

        const PACK: &[Stage] = #pack;
        const RUN: &[Sequence] = &[#(Sequence { threads: #threads, rounds: #counts, stages: Cow::Borrowed(#rounds) }),*];
        #(const #rounds: &[Stage] = #run;)*

        #items
    })
}

fn stages(stages: &[Stage]) -> TokenStream {
    let stages = stages.iter().map(|Stage { id, tasks, nanoseconds }| {
        let (id, tasks, nanoseconds) = (number(id), number(tasks), number(nanoseconds));
        quote!(Stage { id: #id, tasks: #tasks, nanoseconds: #nanoseconds })
    });
    quote!(&[#(#stages),*])
}
