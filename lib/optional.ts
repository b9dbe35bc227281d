import { ClusterError } from './errors.js';

/** Loads an optional peer dependency, or throws an error with the command that installs it. */
export function requirePeer<Module>(name: string, purpose: string): Module {
  try {
    require.resolve(name);
  } catch (cause) {
    throw new ClusterError('MISSING_DEPENDENCY', `${purpose} needs the package ${name}: run "npm install ${name}"`, {
      cause,
    });
  }
  return require(name) as Module;
}
