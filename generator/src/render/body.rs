//! The files of one body: its schedule, and its code in one of three forms.

use kernelgen_runtime::internal::Schedule;
use kernelgen_runtime::internal::portable::Convolution;
use proc_macro2::TokenStream;
use quote::quote;

use super::rust::{self, number};
use super::{constants, linked, schedule};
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
        convolutions: &[Convolution],
        schedule: Schedule,
        last_resort: Option<TokenStream>,
    ) -> Self {
        let (count, links) = (number(convolutions.len()), (0..convolutions.len()).map(number));
        let values = convolutions.iter().map(|it| constants::tokens(it, &quote!(runtime)));
        let safety = rust::comment("SAFETY: the runtime makes the tasks from the schedule above.");
        let mut imports = quote!(execute);
        let mut docs =
            "The `portable` body: the runtime's loop nest, inlined with this kernel's constants."
                .to_owned();
        if last_resort.is_some() {
            imports = quote!({execute, execute_shared});
            docs += "\n\nWhere machine code serves all but the oldest CPUs, it calls a shared copy \
                     instead, which builds faster.";
        }
        let calls = links.clone().map(|link| {
            let call = quote!(execute(&LINKS[#link], task));
            last_resort.as_ref().map_or(call.clone(), |targets| {
                quote!(if cfg!(#targets) { execute_shared(&LINKS[#link], task) } else { #call })
            })
        });
        let call = match convolutions.len() {
            1 => quote!(#(#calls)*),
            _ => quote!(match task.stage / internal::portable::STAGES {
                #(#links => #calls,)*
                _ => unreachable!("each stage is a link's"),
            }),
        };
        let module = module(
            &docs,
            quote!(Task),
            &schedule,
            quote!(Entry::Rust(body)),
            quote! {
                const LINKS: &[internal::portable::Convolution; #count] = &[#(#values),*];

                unsafe fn body(task: &Task) {
                    use internal::portable::#imports;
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
    let (schedule, constants) = schedule::tokens(schedule);
    rust::format(quote! {
        #docs

        use super::runtime;
        use runtime::internal::{self, Code, Cow, Entry, #imports};

        pub(super) static CODE: Code = Code { schedule: #schedule, entry: #entry };

        #constants

        #items
    })
}
