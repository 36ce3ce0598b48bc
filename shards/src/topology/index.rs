//! Indexes, each a type of its own, so that one cannot be used in another's table.

/// Defines an index for a `TiVec`, a slab or an arena.
macro_rules! index {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(pub u32);

        impl From<usize> for $name {
            #[inline]
            fn from(index: usize) -> Self {
                Self(index as u32)
            }
        }

        impl From<$name> for usize {
            #[inline]
            fn from(index: $name) -> Self {
                index.0 as usize
            }
        }
    };
}
pub(crate) use index;

index! {
    /// A link of the topology.
    LinkIndex
}
index! {
    /// A route of the topology.
    RouteIndex
}
index! {
    /// A binding of the topology.
    BindingIndex
}
index! {
    /// A leg of the topology: one binding of one route.
    LegIndex
}
