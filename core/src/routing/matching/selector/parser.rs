//! Recursive descent over the tokens. From loosest to tightest: OR, AND, NOT, the
//! [predicates](super::predicates), `+ -`, `* /`, signs.

use foldhash::HashSet;

use super::expression::{Condition, Term};
use super::lexer::{self, Keyword, Token};
use super::operand::{Arithmetic, Comparison};
use super::{Identifier, Literal, SelectorError, numeral};

/// Bounds the recursion of parsing, evaluating and dropping.
const NESTING_MAX: usize = 128;

/// The doubt that applies only where headers are text and stay so.
pub(super) const TEXT_HEADER: &str = "this receiver's headers are all text, so a test of this one as a number \
    or a boolean never holds; add `coerce_text: true`, or compare it with a string";

pub(super) type Result<T> = std::result::Result<T, SelectorError>;

pub(super) struct Parsed {
    pub condition: Condition,
    pub identifiers: Vec<Identifier>,
    /// What is valid but can hardly be meant: the first place of each kind.
    pub doubts: Vec<SelectorError>,
}

/// A term, and the offset at which it starts.
pub(super) struct Placed {
    pub term: Term,
    pub offset: usize,
}

impl Placed {
    pub fn condition(condition: Condition, offset: usize) -> Self {
        let term = Term::Condition(Box::new(condition));
        Self { term, offset }
    }
}

pub(super) struct Parser<'a> {
    /// The next token is the last.
    tokens: Vec<(Token<'a>, usize)>,
    depth: usize,
    identifiers: Vec<Identifier>,
    doubts: Vec<SelectorError>,
}

pub(super) fn parse(text: &str) -> Result<Parsed> {
    let mut parser = Parser {
        tokens: lexer::tokens(text)?,
        depth: 0,
        identifiers: Vec::new(),
        doubts: Vec::new(),
    };
    parser.tokens.reverse();
    let condition = parser.selector()?;
    let mut known = HashSet::default();
    parser
        .identifiers
        .retain(|identifier| known.insert(identifier.clone()));
    Ok(Parsed {
        condition,
        identifiers: parser.identifiers,
        doubts: parser.doubts,
    })
}

impl<'a> Parser<'a> {
    fn selector(&mut self) -> Result<Condition> {
        if *self.peek() == Token::End {
            return Ok(Condition::All(Box::default()));
        }
        let whole = self.disjunction()?;
        match self.peek() {
            Token::End => self.condition(whole),
            Token::Close => Err(self.error("this `)` closes nothing; remove it, or add its `(`")),
            _ => Err(self.missing_operator()),
        }
    }

    fn disjunction(&mut self) -> Result<Placed> {
        self.junction(Keyword::Or, Self::conjunction, Condition::Any)
    }

    fn conjunction(&mut self) -> Result<Placed> {
        self.junction(Keyword::And, Self::negation, Condition::All)
    }

    fn junction(
        &mut self,
        keyword: Keyword,
        operand: fn(&mut Self) -> Result<Placed>,
        join: fn(Box<[Condition]>) -> Condition,
    ) -> Result<Placed> {
        let first = operand(self)?;
        if *self.peek() != Token::Keyword(keyword) {
            return Ok(first);
        }
        let offset = first.offset;
        let mut conditions = vec![self.condition(first)?];
        while self.accept(&Token::Keyword(keyword)) {
            let next = operand(self)?;
            conditions.push(self.condition(next)?);
        }
        Ok(Placed::condition(join(conditions.into()), offset))
    }

    fn negation(&mut self) -> Result<Placed> {
        let offset = self.offset();
        if !self.accept(&Token::Keyword(Keyword::Not)) {
            let left = self.sum()?;
            return self.predicate(left);
        }
        let inner = self.nested(offset, Self::negation)?;
        let negated = Condition::Not(Box::new(self.condition(inner)?));
        Ok(Placed::condition(negated, offset))
    }

    pub fn sum(&mut self) -> Result<Placed> {
        self.calculation([Arithmetic::Add, Arithmetic::Subtract], Self::product)
    }

    fn product(&mut self) -> Result<Placed> {
        self.calculation([Arithmetic::Multiply, Arithmetic::Divide], Self::signed)
    }

    fn calculation(
        &mut self,
        operators: [Arithmetic; 2],
        operand: fn(&mut Self) -> Result<Placed>,
    ) -> Result<Placed> {
        let first = operand(self)?;
        let Some(mut operator) = self.accept_one_of(operators) else {
            return Ok(first);
        };
        let offset = first.offset;
        let first = Box::new(self.number(first)?);
        let mut steps = Vec::new();
        loop {
            let next = operand(self)?;
            steps.push((operator, self.number(next)?));
            match self.accept_one_of(operators) {
                Some(another) => operator = another,
                None => break,
            }
        }
        let term = Term::Calculation(first, steps.into());
        Ok(Placed { term, offset })
    }

    fn signed(&mut self) -> Result<Placed> {
        let offset = self.offset();
        let sign = self.accept_one_of([Arithmetic::Add, Arithmetic::Subtract]);
        let negative = sign == Some(Arithmetic::Subtract);
        let term = if let Token::Numeral(numeral) = self.peek() {
            let literal = numeral::value(numeral, negative).map_err(|cause| self.error(cause))?;
            self.advance();
            Term::Literal(literal)
        } else if sign.is_some() {
            let inner = self.nested(offset, Self::signed)?;
            // A product keeps the sign of a zero, which a difference would lose.
            let factor = Term::Literal(Literal::Int(if negative { -1 } else { 1 }));
            let step = (Arithmetic::Multiply, self.number(inner)?);
            Term::Calculation(Box::new(factor), Box::new([step]))
        } else if self.accept(&Token::Open) {
            self.group(offset)?
        } else {
            self.atom()?
        };
        Ok(Placed { term, offset })
    }

    /// What follows the `(` at `offset`.
    fn group(&mut self, offset: usize) -> Result<Term> {
        let inner = self.nested(offset, Self::disjunction)?;
        match self.peek() {
            Token::End => Err(SelectorError::new(
                offset,
                "this `(` is never closed; add its `)`",
            )),
            Token::Close => {
                self.advance();
                Ok(inner.term)
            }
            _ => Err(self.missing_operator()),
        }
    }

    fn atom(&mut self) -> Result<Term> {
        let term = match self.peek() {
            Token::Name(name) => Term::Identifier(Identifier::new(name)),
            Token::QuotedName(name) => Term::Identifier(Identifier::new(name)),
            Token::Text(text) => Term::Literal(Literal::Text(text.as_str().into())),
            Token::Keyword(Keyword::True) => Term::Literal(Literal::Bool(true)),
            Token::Keyword(Keyword::False) => Term::Literal(Literal::Bool(false)),
            Token::Keyword(Keyword::Null) => {
                return Err(
                    self.error("NULL is no value; write `name IS NULL` or `name IS NOT NULL`")
                );
            }
            Token::Keyword(_) => {
                return Err(self.error(
                    "a value is missing before this keyword; add it, or put the word in double \
                    quotes if it names a header",
                ));
            }
            _ => return Err(self.error("a value is missing; add a name, a number or a 'string'")),
        };
        if let Term::Identifier(identifier) = &term {
            self.identifiers.push(identifier.clone());
        }
        self.advance();
        Ok(term)
    }

    fn nested(&mut self, offset: usize, inner: fn(&mut Self) -> Result<Placed>) -> Result<Placed> {
        if self.depth == NESTING_MAX {
            let message = format!(
                "parentheses, NOT and signs nest deeper than the limit of {NESTING_MAX}; flatten them"
            );
            return Err(SelectorError::new(offset, message));
        }
        self.depth += 1;
        let placed = inner(self);
        self.depth -= 1;
        placed
    }

    /// `placed` where a truth value belongs. A lone name stands for `name = TRUE`.
    fn condition(&mut self, placed: Placed) -> Result<Condition> {
        self.note_typed_use(&placed);
        match placed.term {
            Term::Condition(condition) => Ok(*condition),
            term @ (Term::Identifier(_) | Term::Literal(Literal::Bool(_))) => {
                let truth = Term::Literal(Literal::Bool(true));
                Ok(Condition::Compare(term, Comparison::Equal, truth))
            }
            _ => Err(SelectorError::new(
                placed.offset,
                "this is a value, where a condition belongs; compare it, as in `name = 'a'`, or \
                write `name IN ('a', 'b')` for a choice",
            )),
        }
    }

    /// `placed` where a number belongs.
    pub fn number(&mut self, placed: Placed) -> Result<Term> {
        self.note_typed_use(&placed);
        let message = match placed.term {
            Term::Literal(Literal::Text(_)) => {
                "a string has no order and no arithmetic; write a number without quotes, or use \
                `=`, `<>`, IN or LIKE"
            }
            Term::Literal(Literal::Bool(_)) | Term::Condition(_) => {
                "a truth value has no order and no arithmetic; write a number, or use `=` or `<>`"
            }
            term => return Ok(term),
        };
        Err(SelectorError::new(placed.offset, message))
    }

    /// Notes that `placed` is used as a number or a boolean.
    pub fn note_typed_use(&mut self, placed: &Placed) {
        if matches!(placed.term, Term::Identifier(Identifier::Header(_))) {
            self.doubt(placed.offset, TEXT_HEADER);
        }
    }

    pub fn doubt(&mut self, offset: usize, message: &str) {
        if self.doubts.iter().all(|doubt| doubt.message != message) {
            self.doubts.push(SelectorError::new(offset, message));
        }
    }

    /// Takes back the doubts about types from `offset` on, once a better explanation is known.
    pub fn forget_typed_uses(&mut self, offset: usize) {
        (self.doubts).retain(|doubt| doubt.offset_bytes < offset || doubt.message != TEXT_HEADER);
    }

    fn missing_operator(&self) -> SelectorError {
        self.error(match self.peek() {
            Token::Open => "selectors have no functions; put an operator such as IN or AND before this `(`",
            Token::Comparison(_) => "comparisons do not chain; join them with AND, or use BETWEEN",
            _ => "an operator is missing here; add one such as `=`, AND or OR, and put each string in single quotes",
        })
    }

    /// An error at the next token.
    pub fn error(&self, message: &str) -> SelectorError {
        SelectorError::new(self.offset(), message)
    }

    pub fn peek(&self) -> &Token<'a> {
        &self.tokens[self.tokens.len() - 1].0
    }

    pub fn offset(&self) -> usize {
        self.tokens[self.tokens.len() - 1].1
    }

    /// Moves on by a token, but never beyond the end.
    pub fn advance(&mut self) {
        self.tokens.pop_if(|(token, _)| *token != Token::End);
    }

    pub fn accept(&mut self, expected: &Token<'_>) -> bool {
        let found = self.peek() == expected;
        if found {
            self.advance();
        }
        found
    }

    fn accept_one_of(&mut self, operators: [Arithmetic; 2]) -> Option<Arithmetic> {
        (operators.into_iter()).find(|operator| self.accept(&Token::Arithmetic(*operator)))
    }
}
