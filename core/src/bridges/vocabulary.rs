//! The words that EMS's commands start with, their abbreviations, and which of them mean nothing here.

const NO_SERVER: &str = "the config says which router and brokers are meant";
const OF_BROKER: &str = "only bridges are managed here, and the rest belongs to the broker";

/// Each verb, and why it is skipped, if it always is. An abbreviation means the first that it fits.
const VERBS: &[(&str, Option<&str>)] = &[
    ("create", None),
    ("delete", None),
    ("show", None),
    ("info", None),
    ("commit", None),
    ("help", None),
    ("exit", None),
    ("quit", None),
    ("bye", None),
    ("end", None),
    ("echo", None),
    ("autocommit", Some("each change is saved at once")),
    ("connect", Some(NO_SERVER)),
    ("disconnect", Some(NO_SERVER)),
    ("whoami", Some(NO_SERVER)),
    ("time", Some(NO_SERVER)),
    ("timeout", Some(NO_SERVER)),
    ("add", Some(OF_BROKER)),
    ("addprop", Some(OF_BROKER)),
    ("compact", Some(OF_BROKER)),
    ("grant", Some(OF_BROKER)),
    ("jaci", Some(OF_BROKER)),
    ("purge", Some(OF_BROKER)),
    ("remove", Some(OF_BROKER)),
    ("removeprop", Some(OF_BROKER)),
    ("resume", Some(OF_BROKER)),
    ("revoke", Some(OF_BROKER)),
    ("rotatelog", Some(OF_BROKER)),
    ("set", Some(OF_BROKER)),
    ("setprop", Some(OF_BROKER)),
    ("showacl", Some(OF_BROKER)),
    ("shutdown", Some(OF_BROKER)),
    ("suspend", Some(OF_BROKER)),
    ("transaction", Some(OF_BROKER)),
    ("updatecrl", Some(OF_BROKER)),
];

/// What can be created, deleted or shown.
const NOUNS: &str = "bridge bridges topic topics queue queues all channel channels config connection \
    connections consumer consumers db durable durables factories factory group groups jndiname jndinames \
    members message messages parents route routes rvcmlistener rvcmlisteners rvcmtransportledger server \
    stat state store stores subscriptions transaction transactions transport transports user users";

/// The first two words of a command, written out. One that EMS does not know is empty.
pub(super) struct Opening {
    pub verb: &'static str,
    pub noun: &'static str,
}

impl Opening {
    pub fn of(text: &str) -> Self {
        let mut words = text.split_whitespace().map(str::to_ascii_lowercase);
        let verb = match &*words.next().unwrap_or_default() {
            "h" | "?" => "help",
            "i" => "info",
            "q" => "quit",
            word if word.len() > 1 => written_out(word, verbs()),
            _ => "",
        };
        Self {
            verb: if verb == "info" { "show" } else { verb },
            noun: words.next().map_or("", |word| written_out_noun(&word)),
        }
    }

    /// Why the command has no meaning here, if that is so.
    pub fn reason_to_skip(&self) -> Option<&'static str> {
        match (self.verb, self.noun) {
            (_, "bridge" | "bridges") | ("show", "topic" | "queue") => None,
            ("create" | "delete" | "show", noun) => (!noun.is_empty()).then_some(OF_BROKER),
            (verb, _) => VERBS.iter().find(|(known, _)| *known == verb)?.1,
        }
    }

    /// The command's name, without any word of the user's, as that may be a password.
    pub fn name(&self) -> String {
        match self.verb {
            "create" | "delete" | "show" => format!("{} {}", self.verb, self.noun),
            verb => verb.into(),
        }
    }
}

pub(super) fn verbs() -> impl Iterator<Item = &'static str> + Clone {
    VERBS.iter().map(|(verb, _)| *verb)
}

pub(super) fn written_out_noun(word: &str) -> &'static str {
    written_out(&word.to_ascii_lowercase(), NOUNS.split(' '))
}

fn written_out(word: &str, mut all: impl Iterator<Item = &'static str> + Clone) -> &'static str {
    let exact = all.clone().find(|known| *known == word);
    (exact.or_else(|| all.find(|known| !word.is_empty() && known.starts_with(word))))
        .unwrap_or_default()
}
