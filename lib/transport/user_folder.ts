import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { ClusterError, codeOf, type ErrorDetails, messageOf } from '../errors.js';

export function userId(): string {
  return String(process.getuid?.() ?? os.userInfo().username);
}

function folderPath(): string {
  return path.join(os.tmpdir(), `cluster-baton-${userId()}`);
}

/** This user's private folder, made if need be. Throws if anyone else could have read or planted a file in it. */
export function userFolder(): string {
  const folder = folderPath();
  let stats = fs.lstatSync(folder, { throwIfNoEntry: false });
  if (!stats) {
    fs.mkdirSync(folder, { mode: 0o700, recursive: true });
    stats = fs.lstatSync(folder);
  }
  if (!stats.isDirectory()) throw new Error(`${folder} is not a folder`);
  // Windows has neither owner ids nor modes here, and its temporary folder is already the user's own.
  if (!process.getuid) return folder;
  if (stats.uid !== process.getuid()) throw new Error(`${folder} belongs to another user`);
  if (stats.mode & 0o077) throw new Error(`${folder} is open to other users`);
  return folder;
}

/** Writes beside `file`, then lets `place` put it there, so that no reader sees half of it. */
export function writeWhole(file: string, content: string, place: (from: string, to: string) => void): void {
  const draft = `${file}.${randomBytes(6).toString('hex')}.tmp`;
  try {
    fs.writeFileSync(draft, content, { mode: 0o600 });
    place(draft, file);
  } finally {
    fs.rmSync(draft, { force: true });
  }
}

/** Runs `work` again if another process deleted a file or a folder between two of its steps. */
export function despiteDeletion<Result>(work: () => Result, tries = 3): Result {
  try {
    return work();
  } catch (error) {
    if (codeOf(error) !== 'ENOENT' || tries === 1) throw error;
    return despiteDeletion(work, tries - 1);
  }
}

/** The secret that this user's processes share. It is read anew each time, so deleting it does no harm. */
export function userSecret(site: ErrorDetails): string {
  try {
    return despiteDeletion(readSecret);
  } catch (cause) {
    const fix = 'set CLUSTER_BATON_SECRET or the option secret, or point TMPDIR at a folder that this user can write';
    const message = `cannot keep a secret in ${folderPath()} (${messageOf(cause)}): ${fix}`;
    throw new ClusterError('FOLDER_UNUSABLE', message, { ...site, cause });
  }
}

function readSecret(): string {
  const file = path.join(userFolder(), 'secret');
  if (!fs.existsSync(file)) createSecret(file);
  const secret = fs.readFileSync(file, 'utf8');
  if (secret === '') throw new Error(`${file} is empty`);
  return secret;
}

function createSecret(file: string): void {
  try {
    // A link, unlike a rename, fails if another process got there first.
    writeWhole(file, randomBytes(32).toString('hex'), fs.linkSync);
  } catch (error) {
    if (codeOf(error) !== 'EEXIST') throw error;
  }
}
