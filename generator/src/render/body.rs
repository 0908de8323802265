//! The files of one body: its schedule, and its code in one of three forms.

use kernelgen_runtime::internal::Schedule;
use kernelgen_runtime::internal::portable::{Convolution, PortableKernel};
use proc_macro2::TokenStream;
use quote::quote;

use super::rust::{self, number};
use super::{constants, linked, nest, schedule};
use crate::problem::Isa;
use crate::program::{ModelBody, ModelCode, Program};
use crate::spec::Bodies;

const FROM_SCHEDULE: &str = "SAFETY: the runtime makes the tasks from the schedule above.";

/// What a body computes.
#[derive(Clone, Copy)]
enum Owner {
    /// Or a chain. It has one schedule.
    Kernel,
    Model,
}

/// A private module of a kernel or a model, named like its ISA, whose `CODE` the runtime takes.
pub struct BodyFiles {
    pub isa: Isa,
    pub schedules: Vec<Schedule>,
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
        Self::of_program(&program, Owner::Kernel, vec![program.schedule.clone()], kernel, form)
    }

    pub fn model(ModelBody { code, schedules }: ModelBody, name: &str, form: Bodies) -> Self {
        match code {
            ModelCode::Machine(program) => {
                Self::of_program(&program, Owner::Model, schedules, name, form)
            }
            ModelCode::Portable(kernels) => Self::portable_model(&kernels, schedules),
        }
    }

    fn of_program(
        program: &Program,
        owner: Owner,
        schedules: Vec<Schedule>,
        name: &str,
        form: Bodies,
    ) -> Self {
        let selection = match owner {
            Owner::Kernel => format!("--kernel {name}"),
            Owner::Model => format!("--model {name}"),
        };
        let (isa, convention) = (program.isa, program.architecture().convention);
        let texts = match form {
            Bodies::Linked => {
                let name = assembler_file(isa);
                let module = module(
                    &format!("The `{isa}` body, whose machine code is in `{name}`."),
                    quote!(Task, USES_SEH),
                    (owner, &schedules),
                    (quote!(Entry::Linked(body)), program.uses_matrices),
                    quote! {
                        #[unsafe(naked)]
                        unsafe extern #convention fn body(_task: *const Task) {
                            ::core::arch::naked_asm!(include_str!(#name), body = sym body, seh = const USES_SEH as u8)
                        }
                    },
                );
                vec![module, linked::source(program, &selection)]
            }
            Bodies::Dynasm => {
                let module = module(
                    &format!(
                        "The `{isa}` body, which is assembled when a kernel first picks it.\n\n\
                         It is an `extern {convention:?} fn(*const Task)`. Instructions that dynasm lacks \
                         appear as bytes. Nothing checks an edit: it must stay within the tensors."
                    ),
                    quote!(Assembler, Assembly, dynasm),
                    (owner, &schedules),
                    (quote!(Entry::Dynasm(&ASSEMBLY)), program.uses_matrices),
                    quote!(
                        static ASSEMBLY: Assembly = Assembly::new(assemble);
                    ),
                );
                vec![module + "\n" + &program.dynasm_source()]
            }
        };
        Self { isa, schedules, texts }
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
        let safety = rust::comment(FROM_SCHEDULE);
        let schedules = vec![schedule];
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
            (Owner::Kernel, &schedules),
            (quote!(Entry::Rust(body)), false),
            quote! {
                const LINKS: &[internal::portable::Convolution; #count] = &[#(#values),*];

                unsafe fn body(task: &Task) {
                    use internal::portable::#imports;
                    #safety
                    unsafe { #call }
                }
            },
        );
        Self { isa: Isa::Portable, schedules, texts: vec![module] }
    }

    fn portable_model(kernels: &[PortableKernel], schedules: Vec<Schedule>) -> Self {
        let values = kernels.iter().map(|kernel| match kernel {
            PortableKernel::Convolution(convolution) => {
                let convolution = constants::tokens(convolution, &quote!(runtime));
                quote!(Convolution(#convolution))
            }
            PortableKernel::Nest(nest) => {
                let nest = nest::tokens(nest);
                quote!(Nest(#nest))
            }
        });
        let (count, safety) = (number(kernels.len()), rust::comment(FROM_SCHEDULE));
        let module = module(
            "The `portable` body: the runtime's loop nests, and the constants of each kernel.",
            quote!(Task, portable),
            (Owner::Model, &schedules),
            (quote!(Entry::Rust(body)), false),
            quote! {
                #[allow(unused_imports)]
                use internal::model::Word::{Given, Known};

                #[allow(clippy::approx_constant, clippy::excessive_precision)]
                static KERNELS: [portable::PortableKernel; #count] =
                    [#(portable::PortableKernel::#values),*];

                unsafe fn body(task: &Task) {
                    #safety
                    unsafe { portable::execute_model(&KERNELS, task) }
                }
            },
        );
        Self { isa: Isa::Portable, schedules, texts: vec![module] }
    }
}

fn assembler_file(isa: Isa) -> String {
    format!("{isa}.s")
}

/// A body's module, where `imports` are those that `entry` and `items` need of `internal`.
fn module(
    docs: &str,
    imports: TokenStream,
    (owner, schedules): (Owner, &[Schedule]),
    (entry, uses_matrices): (TokenStream, bool),
    items: TokenStream,
) -> String {
    let docs = rust::inner_docs(docs);
    let (code, work, constants) = match owner {
        Owner::Kernel => {
            let (schedule, constants) = schedule::tokens(&schedules[0]);
            (quote!(Code), quote!(schedule: #schedule), constants)
        }
        Owner::Model => {
            let each = schedules.iter().map(schedule::tokens);
            let each = each.map(|(schedule, constants)| quote!({ #constants #schedule }));
            let table = quote!(const SCHEDULES: &[internal::Schedule] = &[#(#each),*];);
            (quote!(ModelCode), quote!(schedules: Cow::Borrowed(SCHEDULES)), table)
        }
    };
    let path = matches!(owner, Owner::Model).then(|| quote!(model::));
    rust::format(quote! {
        #docs

        use super::runtime;
        use runtime::internal::{self, #path #code, Cow, Entry, #imports};

        pub(super) static CODE: #code = #code { #work, entry: #entry, uses_matrices: #uses_matrices };

        #constants

        #items
    })
}
