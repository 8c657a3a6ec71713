/** A source without the parts of a URL that carry secrets: credentials, query and fragment. */
export function redactUrl(source: string | URL): string {
  const text = String(source)
  // A URL that is mistyped, or still in its quotes, holds the same secrets.
  const start = /^[\s"'<]*(?:https?:[/\\]+|[a-z][a-z\d+.-]*:\/\/)/i.exec(text)?.[0]
  if (start === undefined) return text.replace(/^[\w.-]+:[^/\\]+@|\?[\w.-]+=.*$/gs, '')
  const rest = text.slice(start.length)
  if (URL.canParse(text)) return start + rest.replace(/^[^/?#]*@/, '').replace(/[?#].*$/s, '')
  // Here a password may hold the characters that would end the host, and a query may hold an @.
  const [beforeQuery = ''] = rest.split(/[?#]/, 1)
  const hostStart = rest.lastIndexOf('@') + 1
  return start + (hostStart > beforeQuery.length ? '...' : beforeQuery.slice(hostStart))
}

/** For a message that quotes a file, in which a URL may stand anywhere by mistake. */
export function redactUrlsIn(text: string): string {
  return text.replace(/(?:https?|hf|s3):\/\/[^\s"]+/gi, (url) => redactUrl(url))
}

/** For what a handler threw. A client library's errors often quote its connection string. */
export function redactThrown(text: string): string {
  return redactUrlsIn(text.replace(/:\/\/(?:[^\s/:@]*:\S{0,256}|[^\s/@]*)@/g, '://'))
}
