// The board's rules. The server and the page use the same reducer.
const { context } = require('json-immutability-helper');
const listCommands = require('json-immutability-helper/commands/list');

const COLUMNS = ['To do', 'Doing', 'Done'];
const MAX_CARDS = 500;
const MAX_TEXT = 280;

const reducer = context.with(listCommands);

/** `expose` lets the message through to the page. */
function demand(condition, message) {
  if (!condition) throw Object.assign(new Error(message), { expose: true });
}

function validate({ cards, ...rest }) {
  demand(Array.isArray(cards) && Object.keys(rest).length === 0, 'A board has only cards.');
  demand(cards.length <= MAX_CARDS, `A board has at most ${MAX_CARDS} cards.`);
  demand(new Set(cards.map(card => card.id)).size === cards.length, 'Each card needs an id of its own.');
  for (const { id, text, column, votes, ...more } of cards) {
    demand(typeof text === 'string' && text.trim() !== '', 'A card needs some text.');
    demand(text.length <= MAX_TEXT, `A card has at most ${MAX_TEXT} characters.`);
    demand(typeof id === 'string' && id.length <= 40 && Object.keys(more).length === 0, 'That is not a card.');
    demand(COLUMNS.includes(column) && Number.isSafeInteger(votes), 'A card needs a column and a number of votes.');
  }
}

// Each finds its card by id, so it still means the same after other people's changes.
const withId = id => ({ id: ['=', id] });
const specs = {
  add: (id, text) => ({ cards: ['push', { id, text, column: COLUMNS[0], votes: 0 }] }),
  vote: id => ({ cards: ['update', ['first', withId(id)], { votes: ['+', 1] }] }),
  move: (id, column) => ({ cards: ['update', ['first', withId(id)], { column: ['=', column] }] }),
  remove: id => ({ cards: ['delete', ['first', withId(id)]] }),
};

module.exports = { COLUMNS, reducer, specs, validate };
