/**
 * Reads the story of a run, and returns what should not have happened.
 * `journal`: what the real clients did, and each kill just before it was sent, in order.
 * `failures`: each rejection and `error` event. `closed`: each client that closed, with its count of one-way calls.
 */
function audit({ journal, failures, closed }) {
  const problems = [];
  const killed = new Set();
  /** By channel, the pids with an open real client. */
  const open = new Map();
  const ran = new Set();
  const lastRun = new Map();
  const onewaysSeen = new Map();
  const count = (client, more) => onewaysSeen.set(client, (onewaysSeen.get(client) ?? 0) + more);

  for (const { what, pid, channel, client, serial } of journal) {
    if (what === 'kill') {
      killed.add(pid);
      continue;
    }
    const pids = open.get(channel) ?? [];
    if (what === 'open') {
      const rivals = pids.filter(other => !killed.has(other));
      if (rivals.length > 0) problems.push(`two real clients on ${channel}: in pids ${rivals[0]} and ${pid}`);
      open.set(channel, [...rivals, pid]);
    } else if (what === 'close') {
      open.set(
        channel,
        pids.filter(other => other !== pid),
      );
    } else {
      const call = `call ${serial} of ${client}`;
      if (!pids.includes(pid)) problems.push(`${call} ran in pid ${pid}, which did not lead`);
      if (ran.has(call)) problems.push(`${call} ran twice`);
      else if (serial < lastRun.get(client)) problems.push(`${call} ran out of order`);
      ran.add(call);
      lastRun.set(client, serial);
      if (what === 'fire') count(client, 1);
    }
  }

  for (const { client, serial, code, pid, method, message, isClosing } of failures) {
    const call = `call ${serial} of ${client}`;
    const wasCrash = code === 'LEADER_LOST' && killed.has(pid) && method !== 'read';
    // A client that closes while there is no leader gives up the calls that it never sent.
    const wasUnsent = code === 'CLOSED' && isClosing && !ran.has(call);
    if (!wasCrash && !wasUnsent) problems.push(`${call} failed with ${code} (pid ${pid}): ${message}`);
    if (serial === undefined) count(client, Number(/(\d+) one-way/.exec(message)?.[1] ?? 1));
  }
  for (const { client, oneways } of closed) {
    const missing = oneways - (onewaysSeen.get(client) ?? 0);
    if (missing > 0) problems.push(`${missing} one-way call(s) of ${client} neither ran nor were reported`);
  }
  return problems;
}

module.exports = { audit };
