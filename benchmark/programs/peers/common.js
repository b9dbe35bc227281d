/** The method that every peer serves. It is async, as the shared client's is. */
const echo = async value => value;

/** Matches answers to calls, for peers that only carry messages. */
function pendingCalls(send) {
  const pending = new Map();
  let lastId = 0;
  return {
    call: value =>
      new Promise(resolve => {
        pending.set(++lastId, resolve);
        send(lastId, value);
      }),
    settle: (id, value) => {
      pending.get(id)(value);
      pending.delete(id);
    },
  };
}

module.exports = { echo, pendingCalls };
