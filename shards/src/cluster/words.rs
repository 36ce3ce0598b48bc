//! Names as words of a stored value, in which spaces and line ends separate the fields.

pub(super) fn escape(name: &str) -> String {
    (name.replace('%', "%25").replace(' ', "%20")).replace('\n', "%0A")
}

pub(super) fn unescape(word: &str) -> String {
    (word.replace("%0A", "\n").replace("%20", " ")).replace("%25", "%")
}
