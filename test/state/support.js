const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { openStore } = require('cluster-baton/state');
const { context } = require('json-immutability-helper');
const listCommands = require('json-immutability-helper/commands/list');
const { Child } = require('../support/processes');

const byText = (a, b) => (a < b ? -1 : 1);
const reducer = context.with(listCommands);
const boards = {
  reducer,
  validate(state) {
    if (state.count < 0) throw new Error('count must not be negative');
    return state;
  },
};

/** A place is `{ url, options?, close? }`: a store that nobody has opened yet. */
function filePlace() {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'baton-state-'));
  const close = () => fs.rmSync(folder, { recursive: true, force: true });
  return { url: `file:${folder}`, folder, file: path.join(folder, 'state.mdb'), close };
}

function startPeer(options) {
  return new Child(require.resolve('../fixtures/state/peer'), options);
}

/** Gives each test of the enclosing `describe` a new place, and closes whatever was opened there. */
function usePlace(newPlace = async () => filePlace()) {
  let stores;
  let children;
  const here = {
    async open(options) {
      const store = await openStore(here.url, { documents: { boards }, ...here.options, ...options });
      stores.push(store);
      return store;
    },
    /** Another process, in whose `run` the scope has `store`. */
    async fork(options, forkOptions) {
      const child = startPeer(forkOptions);
      children.push(child);
      await child.run((scope, ...args) => scope.open(...args), here.url, { ...here.options, ...options });
      return child;
    },
  };
  beforeEach(async () => {
    [stores, children] = [[], []];
    Object.assign(here, await newPlace());
  });
  afterEach(async () => {
    await Promise.all(children.map(child => child.kill()));
    for (const store of stores.reverse()) await store.close();
    await here.close?.();
  });
  return here;
}

module.exports = { boards, byText, filePlace, reducer, startPeer, usePlace };
