/** A token cannot be empty, so an empty level is this. */
const EMPTY = '%';
/** A `%` is escaped only where it could be read as an escape, so most names stay as ipc-pubsub writes them. */
const SPECIAL = /[.\s]|%(?=[0-9A-F]{2})|^[%>]$/g;
const NEEDS_CARE = /[.\s%>]|^\/|\/\/|\/$/;

function tokenOf(level: string): string {
  return level ? level.replace(SPECIAL, char => (char === '.' ? '%2E' : encodeURIComponent(char))) : EMPTY;
}

/** A token that `tokenOf` cannot have made is another program's, and stays as it is. */
function levelOf(token: string): string {
  if (token === EMPTY) return '';
  const level = token.replace(/(?:%[0-9A-F]{2})+/g, run => Buffer.from(run.replaceAll('%', ''), 'hex').toString());
  return tokenOf(level) === token ? level : token;
}

export function subjectOf(topic: string): string {
  return NEEDS_CARE.test(topic) ? topic.split('/').map(tokenOf).join('.') : topic.replaceAll('/', '.');
}

export function topicOf(subject: string): string {
  return subject.includes('%') ? subject.split('.').map(levelOf).join('/') : subject.replaceAll('.', '/');
}

/** `>` needs at least one token, so `a/#` takes a second subject for `a` itself. */
export function subjectsOf(pattern: string): string[] {
  if (pattern === '#') return ['>'];
  const subject = subjectOf(pattern).replaceAll('+', '*');
  return subject.endsWith('.#') ? [subject.slice(0, -2), `${subject.slice(0, -1)}>`] : [subject];
}

/** A subject as it stands in a server's error, where Go has escaped quotes, backslashes and unprintable characters. */
export function unquoted(subject: string): string {
  return subject.replace(
    /\\(?:u([\da-f]{4})|U([\da-f]{8})|(.))/g,
    (_, short?: string, long?: string, char?: string) => char ?? String.fromCodePoint(parseInt((short ?? long)!, 16)),
  );
}
