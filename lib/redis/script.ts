import { createHash } from 'node:crypto';

export interface Script {
  source: string;
  sha: string;
}

/** A server that is out of memory refuses a script that `grows` before it starts, and still runs the others. */
export function script(body: string, { grows = false } = {}): Script {
  const source = `#!lua${grows ? '' : ' flags=allow-oom'}\n${body}`;
  return { source, sha: createHash('sha1').update(source).digest('hex') };
}

/** Lua that sets `now` to the server's time in ms. Leases go by this one clock, never by a host's. */
export const NOW = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)`;
