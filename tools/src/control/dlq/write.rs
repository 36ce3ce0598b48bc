//! Dead letters that users write: imported ones, and edited ones.

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shardbridge_core::line;
use shardbridge_core::message::{Reason, ReasonCode};
use shardbridge_core::routing::Redo;
use shardbridge_shards::store::{DeadLetter, DeadLetters, FailedIn};

use super::list::DlqEntry;
use super::selection::{Id, missing};
use crate::base::unix_ms;
use crate::control::flight::{Claim, Claims};
use crate::control::wire::Attachment;

/// Asks for the message of an entry to be replaced. The answer is the entry's new id.
#[derive(Serialize, Deserialize)]
pub(crate) struct DlqEdit {
    pub id: Id,
    pub message: Attachment,
}

impl DlqEdit {
    pub fn apply(&self, queue: &DeadLetters, claims: &Claims) -> anyhow::Result<Id> {
        let (Id(id), mut claim) = (self.id, Claim::brief(claims));
        let envelope = line::parse_posted(&self.message.bytes)?;
        ensure!(
            claim.take(id),
            "dead letter {id} cannot be changed, as a redrive has begun to send it"
        );
        let old = queue.get(id)?.with_context(|| missing(id))?.letter;
        let redo = old.redo();
        // Under its old serial, a target that drops repeats could take it for the message that it was.
        let mut letter = DeadLetter {
            envelope,
            serial: fastrand::u64(..),
            ..old
        };
        redo.into_iter().for_each(|redo| letter.set_redo(redo));
        letter.set_edited();
        let new = queue.replace(id, letter)?;
        new.map(Id)
            .context("the changed entry was saved, and another command has removed it")
    }
}

/// Adds lines of `dlq list --json`, all or none.
pub(crate) fn import(lines: &Attachment, queue: &DeadLetters) -> anyhow::Result<()> {
    let lines = lines
        .bytes
        .split(|&byte| byte == b'\n')
        .filter_map(line::content);
    let letters: Vec<_> = lines.map(parse_letter).collect::<Result<_, _>>()?;
    Ok(queue.append(0, &letters)?)
}

/// Reads a line of `dlq list --json`.
pub(crate) fn parse_letter(line: &[u8]) -> anyhow::Result<DeadLetter> {
    #[derive(Deserialize)]
    struct WithMessage<'a> {
        #[serde(borrow)]
        message: &'a RawValue,
    }
    let unlike = |error: serde_json::Error| {
        // Its own words could quote the message.
        let cause = match error.to_string().split_once(" at line") {
            Some((cause, _)) if cause.starts_with("missing field") => cause.to_owned(),
            _ => format!("from column {} on", error.column()),
        };
        anyhow!("it is not as `dlq list --json` writes it, with one object a line ({cause})")
    };
    let entry: DlqEntry = serde_json::from_slice(line).map_err(unlike)?;
    let WithMessage { message } = serde_json::from_slice(line).map_err(unlike)?;
    let (code, detail) = entry.reason.split_once(": ").unwrap_or((&entry.reason, ""));
    let code = ReasonCode::from_name(code)
        .context("its `reason` must start with a reason's code, such as `rejected: `")?;
    let time = humantime::parse_rfc3339_weak(&entry.time)
        .context("its `time` must be in UTC, as in 2030-01-31T08:00:00Z")?;
    let mut letter = DeadLetter {
        stage: match (entry.stage.as_str(), &entry.binding) {
            ("routing", _) => FailedIn::Routing,
            ("delivery", Some(_)) => FailedIn::Delivery,
            _ => bail!("its `stage` must be `routing`, or `delivery` with a `binding`"),
        },
        reason: Reason::new(code, detail.to_owned()),
        route: entry.route,
        binding: entry.binding,
        address: entry.address.into_bytes(),
        attempts: entry.attempts,
        // One from the future would push the ids of all later entries ahead.
        unix_ms: unix_ms(time.min(std::time::SystemTime::now())),
        serial: fastrand::u64(..),
        key: None,
        envelope: line::parse(message.get().as_bytes()).context("its `message` is not valid")?,
        payload: None,
    };
    // In doubt it goes through its processors, which may be what masks a secret.
    match entry
        .redo
        .as_deref()
        .filter(|_| letter.stage == FailedIn::Delivery)
    {
        Some("nothing") => {}
        Some("processors") => letter.set_redo(Redo::Processors),
        _ if letter.stage == FailedIn::Delivery => letter.set_redo(Redo::All),
        _ => {}
    }
    if entry.edited {
        letter.set_edited();
    }
    Ok(letter)
}
