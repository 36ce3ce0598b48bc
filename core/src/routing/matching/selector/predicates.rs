//! Parsing what may follow a value: a comparison, BETWEEN, IN, LIKE or IS NULL.

use foldhash::HashSet;

use super::expression::{Condition, Term, TextTest};
use super::lexer::{Keyword, Token, is_plain_name};
use super::like::Pattern;
use super::operand::Comparison;
use super::parser::{Parser, Placed, Result};
use super::{Identifier, Literal, SelectorError};

const NOT: Token<'_> = Token::Keyword(Keyword::Not);

impl Parser<'_> {
    /// `left` with the predicate that follows it, if any does.
    pub fn predicate(&mut self, left: Placed) -> Result<Placed> {
        let offset = left.offset;
        let negated = self.accept(&NOT);
        let condition = match *self.peek() {
            Token::Keyword(Keyword::Between) => self.between(left, negated),
            Token::Keyword(Keyword::In) => self.text_test(left, negated, Self::list),
            Token::Keyword(Keyword::Like) => self.text_test(left, negated, Self::pattern),
            _ if negated => Err(self.error(
                "after a value, NOT needs BETWEEN, IN or LIKE; otherwise write `<>` or `IS NOT NULL`",
            )),
            Token::Keyword(Keyword::Is) => self.is_null(left),
            Token::Comparison(comparison) => self.comparison(left, comparison),
            _ => return Ok(left),
        };
        Ok(Placed::condition(condition?, offset))
    }

    fn comparison(&mut self, left: Placed, comparison: Comparison) -> Result<Condition> {
        self.advance();
        if comparison.orders() {
            let left = self.number(left)?;
            return Ok(Condition::compare(left, comparison, self.next_number()?));
        }
        if matches!(self.peek(), Token::QuotedName(name) if is_plain_name(name))
            && matches!(left.term, Term::Identifier(_))
        {
            let message = "double quotes make this the name of a header; write single quotes for \
                a string, or none for a header";
            self.doubt(self.offset(), message);
        }
        let right = self.sum()?;
        self.check_equality(&left, &right);
        self.check_equality(&right, &left);
        Ok(Condition::compare(left.term, comparison, right.term))
    }

    fn check_equality(&mut self, side: &Placed, other: &Placed) {
        match (&side.term, &other.term) {
            (Term::Calculation(..), Term::Literal(Literal::Text(_))) => {
                self.forget_typed_uses(side.offset);
                let message = "this is arithmetic, so comparing it with a string never holds; if \
                    it names a header, put it in double quotes, as in `\"x-tenant\"`";
                self.doubt(side.offset, message);
            }
            (_, Term::Identifier(Identifier::Priority | Identifier::Timestamp)) => {
                self.note_typed_use(side);
            }
            (_, Term::Identifier(_) | Term::Literal(Literal::Text(_))) => {}
            _ => self.note_typed_use(side),
        }
    }

    fn between(&mut self, value: Placed, negated: bool) -> Result<Condition> {
        self.advance();
        let value = self.number(value)?;
        let least = self.next_number()?;
        self.expect(
            &Token::Keyword(Keyword::And),
            "AND is missing; write `BETWEEN 1 AND 5`",
        )?;
        let terms = Box::new([value, least, self.next_number()?]);
        Ok(Condition::Between { terms, negated })
    }

    fn is_null(&mut self, left: Placed) -> Result<Condition> {
        self.advance();
        let identifier = identifier(left)?;
        let negated = self.accept(&NOT);
        self.expect(
            &Token::Keyword(Keyword::Null),
            "IS takes only NULL or NOT NULL; compare other values with `=`",
        )?;
        Ok(Condition::IsNull {
            identifier,
            negated,
        })
    }

    fn text_test(
        &mut self,
        left: Placed,
        negated: bool,
        test: fn(&mut Self) -> Result<TextTest>,
    ) -> Result<Condition> {
        self.advance();
        Ok(Condition::Text {
            identifier: identifier(left)?,
            test: test(self)?,
            negated,
        })
    }

    fn list(&mut self) -> Result<TextTest> {
        self.expect(
            &Token::Open,
            "IN needs a list in parentheses; write `IN ('a', 'b')`",
        )?;
        let mut set = HashSet::default();
        loop {
            let text = self.string(
                "IN lists only strings; write one in single quotes, or test numbers with \
                `n = 1 OR n = 2`",
            )?;
            set.insert(text.into_bytes().into());
            if !self.accept(&Token::Comma) {
                self.expect(
                    &Token::Close,
                    "the list neither goes on nor ends; add `,` or `)`",
                )?;
                return Ok(TextTest::In(set));
            }
        }
    }

    fn pattern(&mut self) -> Result<TextTest> {
        const ONE_CHARACTER: &str = "ESCAPE takes a string of one character; write `ESCAPE '!'`";
        // TIBCO EMS allows the parentheses.
        let is_bracketed = self.accept(&Token::Open);
        let offset = self.offset();
        let pattern = self.string("LIKE needs a pattern in single quotes; write `LIKE 'a%'`")?;
        if is_bracketed {
            self.expect(
                &Token::Close,
                "LIKE takes one pattern; add `)`, and join several tests with OR",
            )?;
        }
        let mut escape = None;
        if self.accept(&Token::Keyword(Keyword::Escape)) {
            let error = self.error(ONE_CHARACTER);
            escape = Some(self.string(ONE_CHARACTER)?.parse().map_err(|_| error)?);
        }
        let pattern = Pattern::new(&pattern, escape).ok_or_else(|| {
            let message = "the pattern ends with its escape character; double it, or remove it";
            SelectorError::new(offset, message)
        })?;
        Ok(TextTest::Like(Box::new(pattern)))
    }

    fn next_number(&mut self) -> Result<Term> {
        let placed = self.sum()?;
        self.number(placed)
    }

    fn string(&mut self, otherwise: &str) -> Result<String> {
        let Token::Text(text) = self.peek().clone() else {
            return Err(self.error(otherwise));
        };
        self.advance();
        Ok(text)
    }

    fn expect(&mut self, token: &Token<'_>, otherwise: &str) -> Result<()> {
        if self.accept(token) {
            Ok(())
        } else {
            Err(self.error(otherwise))
        }
    }
}

fn identifier(placed: Placed) -> Result<Identifier> {
    match placed.term {
        Term::Identifier(identifier) => Ok(identifier),
        _ => Err(SelectorError::new(
            placed.offset,
            "IN, LIKE and IS NULL test a name, and this is none; put a name with `-` in double \
            quotes, as in `\"x-tenant\"`",
        )),
    }
}
