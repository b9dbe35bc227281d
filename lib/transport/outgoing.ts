interface Flushable {
  flush(): void;
}

let due: Flushable[] = [];
let users = 0;

function flushDue(): void {
  const all = due;
  due = [];
  for (const one of all) one.flush();
}

export function flushAtEndOfTick(one: Flushable): void {
  if (due.push(one) === 1) process.nextTick(flushDue);
}

/** Until the result is called, `process.exit()` also flushes, since no end of tick follows it. */
export function flushAtExit(): () => void {
  if (users++ === 0) process.on('exit', flushDue);
  return () => {
    if (--users === 0) process.off('exit', flushDue);
  };
}
