const { connect } = require('cluster-baton/browser');
const { COLUMNS, reducer, specs } = require('./board');

const find = (selector, within = document) => within.querySelector(selector);
const copyOf = template => find(template).content.firstElementChild.cloneNode(true);
const complain = error => (find('#problem').textContent = error.message);

async function main() {
  const client = await connect('/live', { token: location.hash.slice(1), reducer });
  const board = client.document;
  let unsaved = 0;

  function showStatus() {
    const status = client.stale ? 'Reconnecting' : unsaved > 0 ? 'Saving' : 'Saved';
    find('#status').textContent = find('#status').dataset.is = status;
  }

  /** Resolves to whether the change was stored. */
  async function change(spec) {
    find('#problem').textContent = '';
    unsaved++;
    showStatus();
    try {
      await board.dispatch(spec);
      return true;
    } catch (error) {
      complain(error);
      return false;
    } finally {
      unsaved--;
      showStatus();
    }
  }

  const lists = new Map();
  for (const name of COLUMNS) {
    const column = find('main').appendChild(copyOf('#column'));
    find('h2', column).textContent = name;
    lists.set(name, find('ul', column));
  }

  // A card keeps its element, so that other people's changes do not take away the focus or a click.
  const elements = new Map();
  function elementOf(id) {
    if (elements.has(id)) return elements.get(id);
    const element = copyOf('#card');
    const move = step => change(specs.move(id, COLUMNS[COLUMNS.indexOf(element.dataset.column) + step]));
    find('.vote', element).onclick = () => change(specs.vote(id));
    find('.back', element).onclick = () => move(-1);
    find('.on', element).onclick = () => move(1);
    find('.remove', element).onclick = () => change(specs.remove(id));
    return elements.set(id, element).get(id);
  }

  function showCards({ cards }) {
    const ids = new Set(cards.map(card => card.id));
    for (const [id, element] of elements) if (!ids.has(id) && elements.delete(id)) element.remove();
    for (const [name, list] of lists) {
      cards
        .filter(card => card.column === name)
        .forEach(({ id, text, votes }, index) => {
          const element = elementOf(id);
          element.dataset.column = name;
          // Never innerHTML: this is other people's text.
          find('p', element).textContent = text;
          find('.votes', element).textContent = votes;
          find('.back', element).disabled = name === COLUMNS[0];
          find('.on', element).disabled = name === COLUMNS.at(-1);
          if (list.children[index] !== element) list.insertBefore(element, list.children[index] ?? null);
        });
    }
  }

  function showServer() {
    find('#leader').textContent = server.get('server/leader') ?? '';
    find('#workers').textContent = (server.get('server/workers') ?? []).map(String).join(', ');
  }

  find('form').onsubmit = async event => {
    event.preventDefault();
    const input = find('#text');
    const text = input.value;
    input.value = '';
    if (!(await change(specs.add(crypto.randomUUID(), text.trim())))) input.value ||= text;
  };
  board.on('change', showCards);
  client.on('stale', showStatus).on('close', error => {
    find('fieldset').disabled = true;
    find('#status').textContent = find('#status').dataset.is = 'Disconnected';
    if (error) complain(error);
  });
  showCards(board.state);
  showStatus();
  find('fieldset').disabled = false;
  const server = await client.tree.listen('server', showServer);
  showServer();
}

addEventListener('hashchange', () => location.reload());
main().catch(error => {
  find('#status').textContent = 'Disconnected';
  complain(error.code === 'UNAUTHORIZED' ? new Error('Open the whole link that the server printed.') : error);
});
