//! A body's schedule, as Rust.

use kernelgen_runtime::internal::{
    Counting, Extent, Geometry, Link, Schedule, Sequence, Source, Stage, Step, Strips,
};
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};

use super::rust::number;

/// The schedule as an expression, and the constants that it refers to. They need `internal` and
/// `Cow` in scope.
pub fn tokens(schedule: &Schedule) -> (TokenStream, TokenStream) {
    let Schedule { packed_bytes, shared_bytes, local_bytes, kept_bytes, steps } = schedule;
    let [packed_bytes, shared_bytes, local_bytes, kept_bytes] =
        [packed_bytes, shared_bytes, local_bytes, kept_bytes].map(number);
    let (steps, constants): (Vec<_>, Vec<_>) = (1..).zip(steps.iter()).map(step).unzip();
    let expression = quote!(internal::Schedule {
        packed_bytes: #packed_bytes,
        shared_bytes: #shared_bytes,
        local_bytes: #local_bytes,
        kept_bytes: #kept_bytes,
        steps: Cow::Borrowed(STEPS),
    });
    (expression, quote!(const STEPS: &[internal::Step] = &[#(#steps),*]; #(#constants)*))
}

fn step((index, Step { pack, run, counting, link }): (usize, &Step)) -> (TokenStream, TokenStream) {
    let counting = counting.map_or(quote!(None), |Counting { id, planned }| {
        let (id, planned) = (number(id), number(planned));
        quote!(Some(internal::Counting { id: #id, planned: #planned }))
    });
    let link = link.as_ref().map(self::link).map_or(quote!(None), |link| quote!(Some(#link)));
    let (name, pack) = (format_ident!("RUN_{index}"), stages(pack));
    let sequences = run.iter().map(|Sequence { threads, rounds, stages }| {
        let threads = match (number(*threads.start()), *threads.end()) {
            _ if *threads == Sequence::ALWAYS => quote!(internal::Sequence::ALWAYS),
            (fewest, usize::MAX) => quote!(#fewest..=usize::MAX),
            (fewest, most) => {
                let most = number(most);
                quote!(#fewest..=#most)
            }
        };
        let (rounds, stages) = (number(rounds), self::stages(stages));
        quote!(internal::Sequence { threads: #threads, rounds: #rounds, stages: #stages })
    });
    let step = quote!(internal::Step {
        pack: #pack,
        run: Cow::Borrowed(#name),
        counting: #counting,
        link: #link,
    });
    (step, quote!(const #name: &[internal::Sequence] = &[#(#sequences),*];))
}

fn stages(stages: &[Stage]) -> TokenStream {
    let stages = stages.iter().map(|Stage { id, tasks, nanoseconds }| {
        let (id, tasks, nanoseconds) = (number(id), number(tasks), number(nanoseconds));
        quote!(internal::Stage { id: #id, tasks: #tasks, nanoseconds: #nanoseconds })
    });
    quote!(Cow::Borrowed(&[#(#stages),*]))
}

fn link(Link { first_param, packed_at, args, geometry, strips }: &Link) -> TokenStream {
    let (first_param, packed_at) = (number(first_param), number(packed_at));
    let args = args.iter().map(|source| {
        let (variant, value) = match *source {
            Source::Arg(field) => (quote!(Arg), number(field)),
            Source::Shared(offset) => (quote!(Shared), number(offset)),
            Source::Lines(offset) => (quote!(Lines), number(offset)),
            Source::Stored(field) => (quote!(Stored), number(field)),
        };
        quote!(internal::Source::#variant(#value))
    });
    let geometry = self::geometry(geometry);
    let strips = strips.as_ref().map_or(quote!(None), |strips| {
        let Strips { along_batch, unit, step, ref reads, pixels, room } = *strips;
        let [unit, step, first, end, pixels, room] =
            [unit, step, reads.start, reads.end, pixels, room].map(Literal::i64_unsuffixed);
        quote!(Some(internal::Strips {
            along_batch: #along_batch,
            unit: #unit,
            step: #step,
            reads: #first..#end,
            pixels: #pixels,
            room: #room,
        }))
    });
    quote!(internal::Link {
        first_param: #first_param,
        packed_at: #packed_at,
        args: Cow::Borrowed(&[#(#args),*]),
        geometry: #geometry,
        strips: #strips,
    })
}

pub fn geometry(&Geometry { transposed, stride, overhang, src, dst }: &Geometry) -> TokenStream {
    let [stride, overhang] = [stride, overhang].map(Literal::i64_unsuffixed);
    let [src, dst] = [src, dst].map(|Extent { planes, position, element_bytes }| {
        let [planes, position, bytes] = [planes, position, element_bytes].map(number);
        quote!(internal::Extent { planes: #planes, position: #position, element_bytes: #bytes })
    });
    quote!(internal::Geometry {
        transposed: #transposed,
        stride: #stride,
        overhang: #overhang,
        src: #src,
        dst: #dst,
    })
}
