import { randomUUID } from 'node:crypto';
import { tlsOptions } from '../../redis_url.js';
import type { BrokerAddress } from '../address.js';
import { tooLarge } from '../payload.js';
import type { Connection, Messages, Refusal, RefusedPatterns, Sink } from './connection.js';
import { subjectOf, subjectsOf, topicOf } from './nats_subject.js';
import { Wire } from './wire.js';
import type { Reader } from './wire.js';

/** Marks a payload as JSON. One without it is a string. */
const MARK = '\r\nBaton: json\r\n';
const HEADERS = `NATS/1.0${MARK}\r\n`;

/** The errors that refuse one request and leave the connection up. The group is the quoted subject. */
const PUBLISH_REFUSED = /^Permissions Violation for Publish to (".*")/i;
const SUBSCRIBE_REFUSED = /^Permissions Violation for Subscription to ("\S*")|^maximum subscriptions exceeded/i;

interface ServerInfo {
  max_payload: number;
  tls_required?: boolean;
  tls_available?: boolean;
}

/** Commands that end in a PING. The server reports what it refuses before its PONG. */
interface Request {
  refusal: RegExp | undefined;
  /** The reasons by subject, or under undefined if no subject is named. */
  reasons: Map<unknown, string>;
  done(reasons: Request['reasons']): void;
}

/** The string that a JSON text stands for, if it is one that UTF-8 can carry. */
function rawString(text: string): string | undefined {
  if (text[0] !== '"') return undefined;
  const value = JSON.parse(text) as string;
  return value.isWellFormed() ? value : undefined;
}

/** `lastIndexOf` leaves optimised code, and these numbers are short. */
function spaceBefore(line: string, end: number): number {
  while (end > 0 && line.charCodeAt(--end) !== 32);
  return end;
}

export class NatsConnection implements Connection {
  readonly #address: BrokerAddress;
  readonly #sink: Sink;
  readonly #prefix: string;
  readonly #wire: Wire;
  /** A queue group gets one copy however many of its subscriptions match, and this one has no other member. */
  readonly #queue = `baton-${randomUUID()}`;
  readonly #subscriptions = new Map<string, number[]>();
  readonly #requests: Request[] = [];
  #lastId = 0;
  #maxPayload = 0;
  #onInfo: ((info: ServerInfo) => void) | undefined;

  constructor(address: BrokerAddress, sink: Sink) {
    this.#address = address;
    this.#sink = sink;
    this.#prefix = address.path && `${address.path}.`;
    this.#wire = new Wire(address, { read: reader => this.#read(reader), lost: cause => sink.lost(cause) });
  }

  async open(): Promise<void> {
    const info = await new Promise<ServerInfo>(resolve => (this.#onInfo = resolve));
    const { username, password, tls = info.tls_required ? { verify: true } : undefined } = this.#address;
    if (tls && !info.tls_required && !info.tls_available) throw new Error('the server does not offer TLS');
    if (tls) await this.#wire.startTls(tlsOptions({ ...this.#address, tls })!);
    const account = password ? { user: username, pass: password } : { auth_token: username };
    const greeting = { name: 'cluster-baton', lang: 'node', protocol: 1, verbose: false, headers: true, ...account };
    await this.#request(`CONNECT ${JSON.stringify({ ...greeting, tls_required: Boolean(tls) })}\r\n`);
  }

  async publish(messages: Messages): Promise<Refusal[]> {
    const refusals: Refusal[] = [];
    const subjects = new Map<string, string>();
    let commands = '';
    for (let index = 0; index < messages.length; index += 2) {
      const topic = messages[index]!;
      const text = messages[index + 1]!;
      let subject = subjects.get(topic);
      if (!subject) subjects.set(topic, (subject = this.#prefix + subjectOf(topic)));
      const raw = rawString(text);
      const bytes = raw === undefined ? HEADERS.length + Buffer.byteLength(text) : Buffer.byteLength(raw);
      if (bytes > this.#maxPayload) {
        const reason = tooLarge(bytes, this.#maxPayload, "NATS's max_payload");
        refusals.push({ index, code: 'MESSAGE_TOO_LARGE', reason });
      } else if (raw === undefined) commands += `HPUB ${subject} ${HEADERS.length} ${bytes}\r\n${HEADERS}${text}\r\n`;
      else commands += `PUB ${subject} ${bytes}\r\n${raw}\r\n`;
    }
    const reasons = await this.#request(commands, PUBLISH_REFUSED);
    for (let index = 0; reasons.size > 0 && index < messages.length; index += 2) {
      const reason = reasons.get(subjects.get(messages[index]!));
      if (reason) refusals.push({ index, code: 'BROKER_REFUSED', reason });
    }
    return refusals;
  }

  async update(added: string[], removed: string[]): Promise<RefusedPatterns> {
    const subjects = (pattern: string): string[] => subjectsOf(pattern).map(subject => this.#prefix + subject);
    let commands = this.#forget(removed);
    for (const pattern of added) {
      const ids = subjects(pattern).map(subject => {
        commands += `SUB ${subject} ${this.#queue} ${++this.#lastId}\r\n`;
        return this.#lastId;
      });
      this.#subscriptions.set(pattern, ids);
    }
    const reasons = await this.#request(commands, SUBSCRIBE_REFUSED);
    const refused: RefusedPatterns = new Map();
    for (const pattern of reasons.size > 0 ? added : []) {
      const reason = [...subjects(pattern), undefined].map(subject => reasons.get(subject)).find(Boolean);
      if (reason) refused.set(pattern, reason);
    }
    if (refused.size > 0) await this.#request(this.#forget([...refused.keys()]));
    return refused;
  }

  sync(): Promise<unknown> {
    return this.#request('');
  }

  close(): void {
    this.#wire.close();
  }

  /** Returns the commands that end these patterns. */
  #forget(patterns: string[]): string {
    const ids = patterns.flatMap(pattern => this.#subscriptions.get(pattern) ?? []);
    for (const pattern of patterns) this.#subscriptions.delete(pattern);
    return ids.map(id => `UNSUB ${id}\r\n`).join('');
  }

  #request(commands: string, refusal?: RegExp): Promise<Request['reasons']> {
    this.#wire.write(`${commands}PING\r\n`);
    return new Promise(done => this.#requests.push({ refusal, reasons: new Map(), done }));
  }

  #read(reader: Reader): boolean {
    const line = reader.line();
    if (line === undefined) return false;
    if (line.startsWith('HMSG ')) return this.#receive(reader, line, true);
    if (line.startsWith('MSG ')) return this.#receive(reader, line, false);
    if (line === 'PONG') this.#requests[0]?.done(this.#requests.shift()!.reasons);
    else if (line === 'PING') this.#wire.write('PONG\r\n');
    else if (line.startsWith('-ERR ')) this.#refused(line.slice(5).replace(/^'|'$/g, ''));
    else if (line.startsWith('INFO ')) {
      const info = JSON.parse(line.slice(5)) as ServerInfo;
      this.#maxPayload = info.max_payload;
      this.#onInfo?.(info);
    } else if (line !== '+OK') throw new Error('the server does not speak the NATS protocol');
    return true;
  }

  /** `line` is `MSG subject id [reply] bytes` or `HMSG subject id [reply] headerBytes bytes`. */
  #receive(reader: Reader, line: string, hasHeaders: boolean): boolean {
    const last = spaceBefore(line, line.length);
    const headerBytes = hasHeaders ? Number(line.slice(spaceBefore(line, last) + 1, last)) : 0;
    const headers = reader.text(headerBytes, 0);
    const text = headers === undefined ? undefined : reader.text(Number(line.slice(last + 1)) - headerBytes, 2);
    if (text === undefined) return false;
    const start = hasHeaders ? 5 : 4;
    const subject = line.slice(start + this.#prefix.length, line.indexOf(' ', start));
    let topic = reader.names.get(subject);
    if (topic === undefined) reader.names.set(subject, (topic = topicOf(subject)));
    this.#sink.message(topic, headers!.includes(MARK) ? text : JSON.stringify(text));
    return true;
  }

  /** Any error that the request in progress did not cause ends the connection. */
  #refused(reason: string): void {
    const request = this.#requests[0];
    const match = request?.refusal?.exec(reason);
    if (!match) throw new Error(reason);
    // The server quotes as Go does, which differs from JSON only in how it escapes an astral character.
    const quoted = match[1]?.replace(/\\(?:U(\w{8})|.)/g, (escape, hex?: string) =>
      hex ? String.fromCodePoint(parseInt(hex, 16)) : escape,
    );
    request!.reasons.set(quoted && JSON.parse(quoted), reason);
  }
}
