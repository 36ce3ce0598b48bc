//! `GET /api/v1/admin/latency`.

use clap::ValueEnum;

use super::reply::{self, Answer, Query, Refusal};
use crate::control::Running;
use crate::observe::latency::{Export, Format, Unavailable};

pub(super) fn export(router: &Running, query: &Query) -> Answer {
    let text = parse(query)
        .map_err(Refusal::bad_request)?
        .render(&router.reporter)?;
    Ok(reply::whole("text/plain; charset=utf-8", text))
}

fn parse(query: &Query) -> Result<Export, String> {
    let mut export = Export {
        format: Format::Hlog,
        route: None,
        stage: None,
        shard: None,
    };
    for (name, text) in query {
        match name.as_str() {
            "format" => {
                export.format =
                    Format::from_str(text, false).map_err(|_| "`format` must be hlog or hgrm")?;
            }
            "route" => export.route = Some(text.clone()),
            "stage" => export.stage = Some(text.clone()),
            "shard" => {
                export.shard = Some(text.parse().map_err(|_| "`shard` must be a whole number")?);
            }
            _ => {
                return Err(format!(
                    "there is no parameter {name:?}; use format, route, stage or shard"
                ));
            }
        }
    }
    Ok(export)
}

impl From<Unavailable> for Refusal {
    fn from(cause: Unavailable) -> Self {
        let status = match cause {
            Unavailable::NoSuchStage(_) => 400,
            Unavailable::NoSuchRoute(_) | Unavailable::NoSuchShard { .. } => 404,
            Unavailable::NotRecorded => 409,
            Unavailable::Stopping => 503,
        };
        Self(status, cause.to_string())
    }
}
