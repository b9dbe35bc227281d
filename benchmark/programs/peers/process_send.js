// Node's own channel between a parent and its children. A message is [type, id, value].
const { items } = require('../values');
const { echo, pendingCalls } = require('./common');

const [CALL, ANSWER, PUSH, STREAM, CREDIT] = [0, 1, 2, 3, 4];
/** A stream's reader asks for this many items at a time, and keeps two requests ahead. */
const WINDOW = 512;

exports.serve = async (_config, children) => {
  for (const child of children) {
    let credit;
    let resume;
    const stream = async ({ kind, count }) => {
      credit = 2 * WINDOW;
      for await (const item of items(kind, count)) {
        if (credit === 0) await new Promise(resolve => (resume = resolve));
        credit--;
        child.send([PUSH, 0, item]);
      }
    };
    child.on('message', async message => {
      if (message[0] === CALL) child.send([ANSWER, message[1], await echo(message[2])]);
      else if (message[0] === STREAM) await stream(message[2]);
      else if (message[0] === CREDIT) {
        credit += WINDOW;
        resume?.();
      }
    });
  }
  return {
    push(value) {
      for (const child of children) child.send([PUSH, 0, value]);
    },
  };
};

exports.connect = async () => {
  const { call, settle } = pendingCalls((id, value) => process.send([CALL, id, value]));
  let onPush;
  process.on('message', message => {
    if (message[0] === ANSWER) settle(message[1], message[2]);
    else if (message[0] === PUSH) onPush(message[2]);
  });
  const stream = (kind, count, onItem) =>
    new Promise(resolve => {
      let read = 0;
      onPush = item => {
        onItem(item);
        if (++read === count) resolve();
        else if (read % WINDOW === 0) process.send([CREDIT]);
      };
      process.send([STREAM, 0, { kind, count }]);
    });
  return { call, stream, listen: listener => (onPush = listener) };
};
