import { realpathSync } from 'node:fs';
import { hash } from '../protocol/identity.js';
import { userId } from '../transport/user_folder.js';

/** Below every system's ephemeral range, so that no outgoing connection ever holds the port. */
const FIRST_PORT = 12_000;
const PORT_COUNT = 20_000;

const startingFolder = process.cwd();
/** Read now, and resolved for the sake of `--preserve-symlinks`: a deployment may later move the link. */
const installPath = realpathSync(__dirname);

/** A digest of the scope, and the port that it leads to. */
export function deriveScope(named: string | undefined): { scope: string; port: number } {
  const scope = hash(JSON.stringify(named ?? [userId(), installPath, startingFolder, process.env.NODE_ENV ?? '']));
  return { scope, port: FIRST_PORT + (parseInt(scope.slice(0, 12), 16) % PORT_COUNT) };
}
