//! The part of a C interface that all its kernels share: statuses, scratch and contexts.

use kernelgen_runtime::internal::c::Status;
use quote::quote;

use super::item::{Item, Scope, Type};

pub fn items(library: &str) -> Vec<Item> {
    let scope = Scope { library, prefix: library.to_owned() };
    let mut items = statuses(&scope);
    items.extend(constructors(&scope));
    items.extend(settings(&scope));
    items
}

fn statuses(scope: &Scope) -> Vec<Item> {
    let name = scope.name("status");
    let values = Status::ALL.iter().map(|&(status, suffix, meaning)| {
        format!("    {}_{suffix} = {}, // {meaning}\n", scope.name("STATUS"), status as i32)
    });
    // C++98 takes no comma after the last.
    let mut values: String = values.collect();
    values.remove(values.rfind(", //").expect("there is a status"));
    vec![
        Item::Alias {
            docs: "One of the values below. Later releases may add others.".to_owned(),
            declaration: format!("int32_t {name}"),
            name,
            rust: quote!(c::Status),
        },
        Item::Text(format!("enum {{\n{values}}};\n")),
        scope.function(
            "last_error",
            "The message of this thread's latest failure, or \"\". The next one overwrites it.",
            Vec::new(),
            Some(Type::string()),
            quote!(c::last_error()),
        ),
    ]
}

fn constructors(scope: &Scope) -> Vec<Item> {
    let place = || scope.own("context").mutable().mutable().called("context");
    let executor = scope.name("executor");
    vec![
        scope.opaque(
            "context",
            "The threads and scratch memory of a call. It serves any kernels in turn.",
            quote!(c::ContextHandle),
        ),
        scope.fallible(
            "context_new_serial",
            "Makes a context that runs on the calling thread.",
            vec![place()],
            quote!(c::create("context", context, c::ContextHandle::serial)),
        ),
        scope.fallible(
            "context_new_parallel",
            "Makes a context that also uses the library's pool, which has a thread for each CPU \
             unless RAYON_NUM_THREADS says otherwise.",
            vec![place()],
            quote!(c::create("context", context, c::ContextHandle::parallel)),
        ),
        Item::Alias {
            docs: "Calls `job(work)` `jobs` times, each on another thread if it can. It must not \
                   throw, or return while a job can still run. The jobs never wait for each other, \
                   and the calling thread does whatever they leave."
                .to_owned(),
            declaration: format!(
                "void (*{executor})(void *pool, size_t jobs, void (*job)(void *), void *work)"
            ),
            name: executor,
            rust: quote!(c::ExecutorFn),
        },
        scope.fallible(
            "context_new_with_executor",
            "Makes a context that runs up to `threads` jobs at once on the caller's own `pool`.",
            vec![
                scope.own("executor").called("executor"),
                Type::address().called("pool"),
                Type::size().called("threads"),
                place(),
            ],
            quote!(c::create("context", context, || c::ContextHandle::with_executor(
                executor, pool, threads
            ))),
        ),
        scope.destructor("context"),
    ]
}

fn settings(scope: &Scope) -> Vec<Item> {
    let context = || scope.own("context").mutable().called("context");
    let scratch = || scope.own("scratch").called("scratch");
    let name = scope.name("scratch");
    vec![
        scope.fallible(
            "context_flush_subnormals",
            "Sets whether calls take subnormal numbers as zero. No thread's mode is left changed.",
            vec![context(), Type::int().called("flush")],
            quote! {
                c::exclusive("context", context)?.flush_subnormals(flush != 0);
                Ok(())
            },
        ),
        Item::Alias {
            docs: "The scratch that a call needs: once, and for each thread.".to_owned(),
            declaration: format!(
                "struct {name} {{\n    size_t shared_bytes;\n    size_t local_bytes;\n}} {name}"
            ),
            name,
            rust: quote!(runtime::Scratch),
        },
        scope.fallible(
            "context_reserve",
            "Allocates now what a call would. A serial context then neither allocates nor locks.",
            vec![context(), scratch()],
            quote!(c::exclusive("context", context)?.reserve(scratch)),
        ),
        scope.fallible(
            "context_lent_bytes",
            "Gives the number of bytes to lend this context for `scratch`, at any alignment.",
            vec![
                scope.own("context").constant().called("context"),
                scratch(),
                Type::size().mutable().called("bytes"),
            ],
            quote!(c::give("bytes", bytes, c::shared("context", context)?.lent_bytes(scratch))),
        ),
        scope.fallible(
            "context_lend",
            "Makes later calls use `memory` as their scratch, and fail where they would need more. \
             Between calls it is the caller's. Null with 0 bytes ends the loan.",
            vec![context(), Type::address().called("memory"), Type::size().called("bytes")],
            quote!(c::exclusive("context", context)?.lend(memory, bytes)),
        ),
    ]
}
