//! The private parsers, as the fuzz targets reach them. No part of the API.

use crate::message::json::{self, Body, BodyBuffers, Buffers, Document, Path};
use crate::message::{Envelope, Limits, Value};
use crate::ports::Separator;
use crate::ports::pattern::Pattern;
use crate::ports::{AddressStyle, ReceiverPlan};
use crate::routing::matching::selector::{Selector, Truth};
use crate::routing::matching::{Expression, Matcher};
use crate::routing::template::{Address, Template};
use crate::syntax::{Report, Section, parse_yaml_as_written};

/// Above the 128 levels that serde_json reads.
const DEPTH_MAX: usize = 256;

/// A path into JSON.
#[derive(Debug, PartialEq)]
pub struct JsonPath(Path);

impl JsonPath {
    /// Parses `text`.
    pub fn parse(text: &str) -> Result<Self, String> {
        Path::parse(text).map(Self)
    }

    /// Its names as strings, and its indexes as numbers.
    pub fn steps(&self) -> Vec<serde_json::Value> {
        let steps = self.0.steps().iter();
        steps
            .map(|step| match step {
                json::Step::Name(name) => (**name).into(),
                json::Step::Index(index) => (*index).into(),
            })
            .collect()
    }

    /// Shows `look` the value that a condition reads.
    pub fn read<T>(&self, payload: &[u8], look: impl FnOnce(Option<Value<'_>>) -> T) -> T {
        look(Document::new(&mut Buffers::default(), DEPTH_MAX).get(payload, &self.0))
    }

    /// The value that a transform reads.
    pub fn raw<'a>(&self, payload: &'a [u8]) -> Option<&'a [u8]> {
        Document::new(&mut Buffers::default(), DEPTH_MAX).raw(payload, &self.0)
    }

    /// `payload` after a transform has written `value`.
    pub fn splice(&self, payload: &[u8], value: &[u8]) -> Option<Vec<u8>> {
        let mut buffers = Buffers::default();
        json::splice(
            &mut Document::new(&mut buffers, DEPTH_MAX),
            payload,
            &self.0,
            value,
        )
        .ok()
    }
}

/// An address template, for sources whose levels `/` parts.
pub struct AddressTemplate(Template);

impl AddressTemplate {
    /// Parses `text`.
    pub fn parse(text: &str, style: AddressStyle) -> Result<Self, String> {
        Template::parse(text, style).map(Self)
    }

    /// The address of a message.
    pub fn render(&self, envelope: &Envelope) -> Result<Address, String> {
        let (mut buffers, mut address) = (BodyBuffers::default(), Address::new());
        let mut body = Body::new(&mut buffers, &Limits::default());
        self.0
            .render(envelope, &mut body, Separator::Slash, &mut address)?;
        Ok(address)
    }

    /// Whether the search for loops expects `address` of messages from `sources`.
    pub fn foresees(&self, sources: &Pattern, address: &[u8]) -> bool {
        let outline = self.0.outline(sources, Separator::Slash);
        outline.is_some_and(|outline| outline.overlaps(&Pattern::exact(address)))
    }
}

/// A selector whose unknown verdicts can be told from its false ones.
pub struct ThreeValuedSelector(Selector);

impl ThreeValuedSelector {
    /// Compiles `text`. An error has its column.
    pub fn parse(text: &str, coerce_text: bool) -> Result<Self, (usize, String)> {
        let parsed = Selector::parse(text, coerce_text).map(Self);
        parsed.map_err(|error| (error.column(text), error.message))
    }

    /// Its verdict, unless that is unknown.
    pub fn verdict(&self, envelope: &Envelope) -> Option<bool> {
        let truth = self.0.evaluate(envelope);
        (truth != Truth::Unknown).then_some(truth == Truth::True)
    }

    /// What `explain` shows of a message.
    pub fn seen(&self, envelope: &Envelope) -> String {
        self.0.seen(envelope)
    }

    /// The parts that a route evaluates one by one.
    pub fn into_conjuncts(self) -> Vec<Self> {
        self.0.into_conjuncts().into_iter().map(Self).collect()
    }
}

/// An expression, as a rule and as a mapping run it.
pub struct Cel(Matcher, Expression);

impl Cel {
    /// Compiles `text` as a `when`. The error is the first diagnostic.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (report, receiver) = (Report::new("fuzz"), ReceiverPlan::default());
        let node = parse_yaml_as_written(
            serde_json::json!({"when": text}).to_string().as_bytes(),
            &report,
        );
        let compiled = node.and_then(|node| {
            let rule = Section::root(&node, &report);
            Some(Self(
                Matcher::read(&rule, &receiver),
                Expression::read(&rule.get("when")?, &receiver)?,
            ))
        });
        let diagnostic = report.finish().first().map(ToString::to_string);
        diagnostic.map_or(compiled.ok_or_else(String::new), Err)
    }

    /// Whether the rule matches, and whether the value is true. Either is `None` if the payload keeps that open.
    pub fn verdicts(&self, envelope: &Envelope) -> [Option<bool>; 2] {
        let mut buffers = BodyBuffers::default();
        buffers.terms.work_left = 1 << 20;
        let mut body = Body::new(&mut buffers, &Limits::default());
        let matches = body.aside(|body| self.0.matches(envelope, body).ok());
        let is_true = self
            .1
            .value(envelope, &mut body, false, |value| value == true.into())
            == Ok(true);
        [matches, body.take_flaw().is_none().then_some(is_true)]
    }
}
