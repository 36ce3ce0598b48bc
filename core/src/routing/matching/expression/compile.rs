//! From CEL's syntax tree to a [`Node`]. Names are resolved, and what no message can make right is refused.

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, SelectExpr, SourceInfo,
    operators,
};
use jiff::fmt::temporal::DateTimeParser;

use super::datum::Datum;
use super::functions::{self, Kind};
use super::machine::evaluate;
use super::parse::Mistake;
use super::tree::{Gathering, Loop, Node};
use crate::message::json::{Body, BodyBuffers, Path, Step};
use crate::message::{Envelope, Limits, Property};
use crate::routing::matching::field::Field;
use crate::routing::matching::pattern::Pattern;
use crate::syntax::{Setting, closest};

const VARIABLES: [&str; 7] = [
    "payload",
    "headers",
    "properties",
    "subject",
    "source",
    "levels",
    "now",
];
const TYPES: [&str; 8] = [
    "int",
    "double",
    "string",
    "bytes",
    "bool",
    "list",
    "map",
    "null_type",
];
/// What other languages call a function.
const SYNONYMS: [(&str, &str); 16] = [
    ("lower", "lowerAscii"),
    ("toLowerCase", "lowerAscii"),
    ("upper", "upperAscii"),
    ("toUpperCase", "upperAscii"),
    ("len", "size"),
    ("length", "size"),
    ("str", "string"),
    ("toString", "string"),
    ("float", "double"),
    ("max", "math.greatest"),
    ("math.max", "math.greatest"),
    ("min", "math.least"),
    ("math.min", "math.least"),
    ("includes", "contains"),
    ("default", "orValue"),
    ("substr", "substring"),
];

pub(super) struct Compiler<'a> {
    pub setting: &'a Setting<'a>,
    pub places: &'a SourceInfo,
    pub level_separator: char,
    pub locals: Vec<&'a str>,
}

impl<'a> Compiler<'a> {
    pub fn compile(&mut self, tree: &'a IdedExpr) -> Result<Node, Mistake> {
        let node = match &tree.expr {
            Expr::Literal(literal) => Ok(literal_node(literal)),
            Expr::Ident(name) => self.variable(name),
            Expr::Select(select) => return self.select(tree, select),
            Expr::Call(call) => return self.call(tree, call),
            Expr::Comprehension(each) => return self.comprehension(tree, each),
            Expr::List(list) => {
                let items = list.elements.iter().enumerate();
                let items = items.map(|(position, item)| {
                    Ok((
                        self.compile(item)?,
                        list.optional_indices.contains(&position),
                    ))
                });
                Ok(Node::List(items.collect::<Result<_, _>>()?))
            }
            Expr::Map(map) => {
                let entries = map.entries.iter().filter_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => Some(entry),
                    EntryExpr::StructField(_) => None,
                });
                let entries = entries.map(|entry| {
                    Ok((
                        self.key(&entry.key)?,
                        self.compile(&entry.value)?,
                        entry.optional,
                    ))
                });
                Ok(Node::Map(entries.collect::<Result<_, _>>()?))
            }
            Expr::Struct(_) | Expr::Unspecified => {
                Err("there are no message types; write a map, as in `{'a': 1}`".into())
            }
        };
        node.map_err(|cause| self.mistake(tree, cause))
    }

    /// As [`compile`](Self::compile), for what must be true or false.
    pub fn condition(&mut self, tree: &'a IdedExpr) -> Result<Node, Mistake> {
        let node = self.compile(tree)?;
        match node.kind() {
            Kind::Bool | Kind::Unknown => Ok(node),
            Kind::Int | Kind::Other => Err(self.mistake(
                tree,
                "this is never true or false; compare it, as in `a == 'x' || a == 'y'`",
            )),
        }
    }

    fn mistake(&self, tree: &IdedExpr, cause: impl Into<String>) -> Mistake {
        let offset = self
            .places
            .offset_for(tree.id)
            .map_or(0, |(start, _)| start as usize);
        Mistake(self.places.source.floor_char_boundary(offset), cause.into())
    }

    fn key(&mut self, tree: &'a IdedExpr) -> Result<Node, Mistake> {
        match &tree.expr {
            Expr::Ident(name) if !self.locals.contains(&&**name) => {
                Err(self.mistake(tree, format!("a key needs quotes, as in `'{name}': …`; for a variable's value, write `string({name})`")))
            }
            _ => self.compile(tree),
        }
    }

    fn variable(&self, name: &str) -> Result<Node, String> {
        if let Some(position) = self.locals.iter().rposition(|local| *local == name) {
            return Ok(Node::Local(position));
        }
        Ok(match name {
            "payload" => Node::Field(Field::Payload(Path::new(Vec::new())), name.into()),
            "subject" => Node::Field(Field::Subject, name.into()),
            "source" => Node::Field(Field::Source, name.into()),
            "headers" => Node::Headers,
            "properties" => Node::Properties,
            "levels" => Node::Levels(self.level_separator),
            "now" => Node::Now,
            _ if TYPES.contains(&name) => Node::Text(name.into()),
            _ => {
                let fix = match closest(
                    name,
                    VARIABLES
                        .into_iter()
                        .chain(self.locals.iter().copied())
                        .chain(["true", "false", "null"]),
                ) {
                    Some(likely) => format!("did you mean `{likely}`?"),
                    None => format!(
                        "write `payload.{name}` for a field, `'{name}'` for text, and `headers['a-b']` for a name with a dash. The variables are {}",
                        VARIABLES.join(", ")
                    ),
                };
                return Err(format!("there is no variable `{name}`; {fix}"));
            }
        })
    }

    fn select(&mut self, tree: &IdedExpr, select: &'a SelectExpr) -> Result<Node, Mistake> {
        let picked = pick(
            self.compile(&select.operand)?,
            Node::Text(select.field.as_str().into()),
        );
        let picked = picked.map_err(|cause| self.mistake(tree, cause))?;
        Ok(if select.test {
            presence(picked)
        } else {
            picked
        })
    }

    fn call(&mut self, tree: &IdedExpr, call: &'a CallExpr) -> Result<Node, Mistake> {
        let (name, target) = match call.target.as_deref() {
            Some(IdedExpr {
                expr: Expr::Ident(space),
                ..
            }) if self.variable(space).is_err() && is_namespace(space) => {
                (format!("{space}.{}", call.func_name), None)
            }
            target => (call.func_name.clone(), target),
        };
        let mut operands = Vec::new();
        for (position, operand) in target.into_iter().chain(&call.args).enumerate() {
            let is_test = matches!(
                (&*name, position),
                (
                    operators::LOGICAL_AND | operators::LOGICAL_OR | operators::LOGICAL_NOT,
                    _
                ) | (operators::CONDITIONAL, 0)
            );
            operands.push(if is_test {
                self.condition(operand)
            } else {
                self.compile(operand)
            }?);
        }
        let node = self.apply(&name, operands).and_then(folded);
        node.map_err(|cause| self.mistake(tree, cause))
    }

    fn apply(&self, name: &str, operands: Vec<Node>) -> Result<Node, String> {
        Ok(match name {
            operators::LOGICAL_AND | operators::LOGICAL_OR => {
                Node::Logic(name == operators::LOGICAL_OR, exactly(name, operands)?)
            }
            operators::CONDITIONAL => Node::Choice(exactly(name, operands)?),
            operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT => {
                let [whole, part] = *exactly(name, operands)?;
                pick(whole, part)?
            }
            operators::IN if matches!(operands[..], [Node::Text(_), Node::Headers]) => {
                let [name, headers] = *exactly(name, operands)?;
                presence(pick(headers, name)?)
            }
            "orValue" => Node::OrValue(exactly(name, operands)?),
            "hasValue" => {
                let [inner] = *exactly(name, operands)?;
                presence(inner)
            }
            "matches" => match *exactly(name, operands)? {
                [text, Node::Text(pattern)] => {
                    let pattern = Pattern::compile(&pattern, self.setting).map_err(|cause| {
                        format!(
                            "the pattern {}",
                            cause.as_deref().unwrap_or("is past that limit")
                        )
                    })?;
                    Node::Matches(text.into(), pattern.into())
                }
                _ => {
                    return Err(
                        "the pattern must be text in quotes, so that it is compiled at load".into(),
                    );
                }
            },
            operators::DIVIDE if Node::are_ints(&operands) => function_call("//", operands)?,
            _ if name.starts_with(|first: char| first.is_ascii_alphabetic()) => {
                function_call(name, operands)?
            }
            _ => function_call(name.trim_matches(['_', '@']), operands)?,
        })
    }

    /// Undoes the parser's expansion of a macro, whose accumulator would copy the list for each item.
    fn comprehension(
        &mut self,
        tree: &IdedExpr,
        each: &'a ComprehensionExpr,
    ) -> Result<Node, Mistake> {
        let range = self.compile(&each.iter_range)?;
        self.locals.push(&each.iter_var);
        let (test, step) = match parts_of(&each.loop_step) {
            (operators::CONDITIONAL, [test, step, _]) => (Some(self.condition(test)?), step),
            _ => (None, &each.loop_step),
        };
        let (test, result) = match parts_of(step) {
            (logic @ (operators::LOGICAL_AND | operators::LOGICAL_OR), [_, test]) => (
                Some(self.condition(test)?),
                Gathering::Logic(logic == operators::LOGICAL_OR),
            ),
            (
                operators::ADD,
                [
                    _,
                    IdedExpr {
                        expr: Expr::List(list),
                        ..
                    },
                ],
            ) if list.elements.len() == 1 => {
                (test, Gathering::List(self.compile(&list.elements[0])?))
            }
            (operators::ADD, _) => (test, Gathering::ExactlyOne),
            _ => {
                return Err(self.mistake(
                    tree,
                    "the macros are all, exists, exists_one, filter and map",
                ));
            }
        };
        self.locals.pop();
        Ok(Node::Loop(
            Loop {
                range,
                test,
                result,
            }
            .into(),
        ))
    }
}

fn parts_of(tree: &IdedExpr) -> (&str, &[IdedExpr]) {
    match &tree.expr {
        Expr::Call(call) => (&call.func_name, &call.args),
        _ => ("", &[]),
    }
}

fn literal_node(literal: &LiteralValue) -> Node {
    Node::Scalar(match literal {
        LiteralValue::String(text) => return Node::Text(text.inner().into()),
        LiteralValue::Bytes(bytes) => return Node::Bytes(bytes.inner().into()),
        LiteralValue::Boolean(flag) => Datum::Bool(*flag.inner()),
        LiteralValue::Double(number) => Datum::Float(*number.inner()),
        LiteralValue::Int(number) => Datum::Int((*number.inner()).into()),
        LiteralValue::UInt(number) => Datum::Int((*number.inner()).into()),
        LiteralValue::Null => Datum::Null,
    })
}

fn is_namespace(name: &str) -> bool {
    functions::all().any(|function| {
        function
            .name
            .split_once('.')
            .is_some_and(|(space, _)| space.eq_ignore_ascii_case(name))
    })
}

fn exactly<const N: usize>(name: &str, operands: Vec<Node>) -> Result<Box<[Node; N]>, String> {
    (operands.into_boxed_slice().try_into()).map_err(|_| wrong_count(name, N, N))
}

fn wrong_count(name: &str, least: usize, most: usize) -> String {
    let count = match most {
        _ if least == most => least.to_string(),
        usize::MAX => format!("at least {least}"),
        _ => format!("{least} or {most}"),
    };
    format!("the count of arguments of `{name}` must be {count}, with what stands before its dot")
}

/// `whole[part]`. As long as the parts are literals, it stays a field of the message.
fn pick(whole: Node, part: Node) -> Result<Node, String> {
    let (step, suffix) = match &part {
        Node::Text(name)
            if name
                .chars()
                .all(|next| next.is_ascii_alphanumeric() || next == '_') =>
        {
            (Some(Step::Name(name.clone())), format!(".{name}"))
        }
        Node::Text(name) => (Some(Step::Name(name.clone())), format!("[{name:?}]")),
        Node::Scalar(Datum::Int(index)) => (
            i64::try_from(*index).ok().map(Step::Index),
            format!("[{index}]"),
        ),
        _ => (None, String::new()),
    };
    let field = |field, written: &str| Node::Field(field, [written, &suffix].concat().into());
    Ok(match (whole, step) {
        (Node::Field(Field::Payload(path), written), Some(step)) => field(
            Field::Payload(Path::new([path.steps(), &[step]].concat())),
            &written,
        ),
        (Node::Headers, Some(Step::Name(name))) => field(Field::Header(name), "headers"),
        (Node::Properties, Some(Step::Name(name))) => {
            field(Field::Property(Property::named(&name)?), "properties")
        }
        (Node::Field(Field::Source | Field::Subject, _), _) => {
            return Err(
                "this is text, which has no parts; write `levels[1]` for a level of the source"
                    .into(),
            );
        }
        (Node::Levels(_) | Node::Now, Some(Step::Name(_))) => {
            return Err(
                "this has no fields; call a function, as in `levels.size()` or `now.getHours()`"
                    .into(),
            );
        }
        (whole, _) => function_call("[]", vec![whole, part])?,
    })
}

fn presence(node: Node) -> Node {
    match node {
        Node::Field(field, written) => Node::Has(field, written),
        other => Node::IsPresent(other.into()),
    }
}

fn function_call(name: &str, mut operands: Vec<Node>) -> Result<Node, String> {
    let function = functions::named(name).ok_or_else(|| unknown_function(name))?;
    if !function.arguments.contains(&operands.len()) {
        return Err(wrong_count(
            name,
            *function.arguments.start(),
            *function.arguments.end(),
        ));
    }
    if let Some(zone) = function
        .zone
        .and_then(|position| operands.get_mut(position))
    {
        let known = zone.literal().and_then(|name| {
            DateTimeParser::new()
                .parse_time_zone(name.text().ok()?)
                .ok()
        });
        *zone = Node::Zone(known.ok_or("the time zone is not known here; write 'UTC', '+02:00', or a name such as 'Europe/Paris', which needs the package tzdata")?);
    }
    Ok(Node::Call(function, operands))
}

fn unknown_function(name: &str) -> String {
    let names = functions::all()
        .map(|function| function.name)
        .chain(["matches", "orValue", "exists", "filter", "has"]);
    let likely = (SYNONYMS
        .iter()
        .find(|(other, _)| *other == name)
        .map(|(_, own)| *own))
    .or_else(|| {
        names
            .clone()
            .find(|own| own.split_once('.').is_some_and(|(_, bare)| bare == name))
    })
    .or_else(|| closest(name, names));
    match likely {
        _ if name == "now" => "`now` is a variable; write it without brackets".into(),
        Some(likely) if likely == name => format!(
            "`{name}` is a macro, as in `has(payload.a)` and `payload.list.filter(x, x > 0)`"
        ),
        Some(likely) => format!("there is no function `{name}`; did you mean `{likely}`?"),
        None => {
            format!("there is no function `{name}`; the manual's page on expressions lists them")
        }
    }
}

/// A call on literals is made now, so that its failure is a mistake and its result a literal.
fn folded(node: Node) -> Result<Node, String> {
    if !matches!(&node, Node::Call(_, operands) if operands.iter().all(|operand| operand.literal().is_some()))
    {
        return Ok(node);
    }
    let (mut buffers, limits) = (BodyBuffers::default(), Limits::default());
    buffers.terms.work_left = limits.max_expression_work;
    let scalar = evaluate(
        &node,
        &Envelope::default(),
        &mut Body::new(&mut buffers, &limits),
        |datum, _| {
            Ok(Ok(match datum {
                Datum::Int(number) if node.kind() == Kind::Int => Some(Datum::Int(number)),
                Datum::Float(number) => Some(Datum::Float(number)),
                Datum::Time(time) => Some(Datum::Time(time)),
                Datum::Span(span) => Some(Datum::Span(span)),
                _ => None,
            }))
        },
        |failure| Err(failure.to_string()),
    )?;
    Ok(scalar.map_or(node, Node::Scalar))
}
