//! A route's tap over HTTP.

use super::reply::{self, Answer, Query, Refusal, no_such_route};
use crate::control::Running;
use crate::control::tap::{NotOpened, RATE_DEFAULT, Session, TapRequest};

/// Streams until the client goes.
pub(super) fn open(router: &Running, route: &str, query: &Query) -> Answer {
    let mut request = TapRequest {
        route: route.to_owned(),
        selector: None,
        rate: RATE_DEFAULT,
    };
    for (name, text) in query {
        match name.as_str() {
            "selector" => request.selector = Some(text.clone()),
            "rate" => {
                request.rate = (text.parse())
                    .map_err(|_| Refusal::bad_request("`rate` must be a whole number"))?;
            }
            _ => {
                return Err(Refusal::bad_request(format!(
                    "there is no parameter {name:?}; a tap takes `selector` and `rate`"
                )));
            }
        }
    }
    let session = Session::open(router, &request).map_err(|cause| match cause {
        NotOpened::Invalid(_) => Refusal::bad_request(cause),
        NotOpened::NoSuchRoute(_) => no_such_route(route),
        NotOpened::TooMany => Refusal(503, cause.to_string()),
    })?;
    Ok(reply::lines(move |stream| {
        let client = stream.clone();
        session.stream(stream, &|| client.is_closed())
    }))
}
