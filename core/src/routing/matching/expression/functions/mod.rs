//! The operators and functions, by name. Each can be called as `f(a, b)` or as `a.f(b)`.

mod conversions;
mod lists;
mod numbers;
mod operators;
mod table;
mod text;
mod time;

pub(super) use table::{Function, Kind};

pub(super) fn all() -> impl Iterator<Item = &'static Function> + Clone {
    [
        operators::ALL,
        conversions::ALL,
        text::ALL,
        numbers::ALL,
        lists::ALL,
        time::ALL,
    ]
    .into_iter()
    .flatten()
}

pub(super) fn named(name: &str) -> Option<&'static Function> {
    all().find(|function| function.name == name)
}
