import fs from 'node:fs';
import path from 'node:path';
import { codeOf } from '../errors.js';
import { hash, type Identity } from '../protocol/identity.js';
import { despiteDeletion, userFolder, writeWhole } from './user_folder.js';

const FORMAT = 1;

/** A note in the user's folder that a process listens for a group. It may be stale: only dialling it tells. */
export interface ListenerRecord {
  group: number;
  port: number;
  pid: number;
  /** The channel that was granted to it. The holder of the group's own port has none. */
  channel?: Identity;
}

function fileOf({ group, channel }: ListenerRecord): string {
  const name = channel ? `${hash(channel.name)}-${hash(channel.digest ?? '')}` : 'holder';
  return path.join(userFolder(), String(group), `${name}.json`);
}

/** Throws if the folder cannot be used. */
export function saveRecord(record: ListenerRecord): void {
  despiteDeletion(() => {
    const file = fileOf(record);
    fs.mkdirSync(path.dirname(file), { recursive: true, mode: 0o700 });
    writeWhole(file, JSON.stringify({ format: FORMAT, ...record }), fs.renameSync);
  });
}

/** Where the folder cannot be used, nothing was recorded, so there is nothing to read or remove. */
function unlessUnusable<Result>(work: () => Result): Result | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** Saves the record if it is missing, as after a cleaner of temporary files. */
export function restoreRecord(record: ListenerRecord): void {
  unlessUnusable(() => fs.existsSync(fileOf(record)) || saveRecord(record));
}

export function replaceRecord(record: ListenerRecord): void {
  unlessUnusable(() => saveRecord(record));
}

/** The group's folder goes with its last record: egg takes a new port at each start. */
export function removeRecord(record: ListenerRecord): void {
  unlessUnusable(() => {
    const file = fileOf(record);
    fs.unlinkSync(file);
    fs.rmdirSync(path.dirname(file));
  });
}

/** A group's records, or only the grants of channels called `name`. */
export function readRecords(group: number, name?: string): ListenerRecord[] {
  const folder = unlessUnusable(() => path.join(userFolder(), String(group)));
  if (folder === undefined || !fs.existsSync(folder)) return [];
  const prefix = name === undefined ? '' : hash(name);
  return (unlessUnusable(() => fs.readdirSync(folder)) ?? [])
    .filter(file => file.startsWith(prefix) && file.endsWith('.json'))
    .map(file => unlessUnusable(() => JSON.parse(fs.readFileSync(path.join(folder, file), 'utf8')) as ListenerRecord))
    .filter((record): record is ListenerRecord => record?.group === group && Number.isInteger(record.port));
}

/** The ports of all groups that have left a record. */
export function recordedGroups(): number[] {
  return (unlessUnusable(() => fs.readdirSync(userFolder())) ?? []).filter(name => /^\d+$/.test(name)).map(Number);
}

export function isRunning({ pid }: ListenerRecord): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) === 'EPERM';
  }
}

/** The running process that is recorded as listening on a port of this group. */
export function recordedOwner(group: number, port: number): number | undefined {
  return readRecords(group).find(record => record.port === port && isRunning(record))?.pid;
}
