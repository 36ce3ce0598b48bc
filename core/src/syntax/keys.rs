//! The keys that a section takes. One table serves the unknown-key check and the JSON Schema.

/// A key of a section.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    /// As it is written.
    pub name: &'static str,
    /// What its value looks like.
    pub shape: Shape,
    /// One sentence for editors, with the default.
    pub help: &'static str,
}

impl Key {
    /// A key with this name, shape and help.
    pub const fn new(name: &'static str, shape: Shape, help: &'static str) -> Self {
        Self { name, shape, help }
    }
}

/// What a value looks like.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Shape {
    /// Text.
    Text,
    /// A whole number.
    Integer,
    /// Any number.
    Number,
    /// `true` or `false`.
    Flag,
    /// A time with a unit.
    Duration,
    /// A number of bytes, with or without a unit.
    Size,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// A list.
    List(&'static Shape),
    /// A map with these keys.
    Section(&'static [Key]),
    /// A map with these keys, or text that is short for one.
    TextOr(&'static [Key]),
    /// Something that its reader checks.
    Any,
    /// A GoBridge key that is harmless to ignore. It draws a notice, with the help as its reason.
    Ignored,
    /// A GoBridge key that cannot be honoured. It is an error, with the help as its reason.
    Refused,
}

/// The keys of a `tls` section.
#[rustfmt::skip]
pub const TLS_KEYS: &[Key] = &[
    Key::new("ca_cert_file", Shape::Text, "The PEM file of the authorities to trust. Default: the system's."),
    Key::new("cert_file", Shape::Text, "The PEM file of the client's certificate chain, for mutual TLS."),
    Key::new("key_file", Shape::Text, "The PEM file of the client's private key, for mutual TLS."),
    Key::new("ca_cert_pem", Shape::Text, "The text of `ca_cert_file`, in its place."),
    Key::new("cert_pem", Shape::Text, "The text of `cert_file`, in its place."),
    Key::new("key_pem", Shape::Text, "The text of `key_file`, in its place."),
    Key::new("enable", Shape::Flag, "Must agree with the URL's scheme, which is what selects TLS."),
    Key::new("insecure_skip_verify", Shape::Flag, "Only `false`: the server is always verified."),
];

/// The key under which a `Bridging` tells its own transport what no option says. It passes the
/// check of keys wherever it stands, and is in no schema.
pub const COMPILED_KEY: &str = "\0bridges";
