/** A source without the parts of a URL that carry secrets: credentials, query and fragment. */
export function redactUrl(source: string | URL): string {
  const text = String(source)
  const [, scheme, rest] = /^(\s*[a-z][a-z\d+.-]*:\/\/)(.*)$/is.exec(text) ?? []
  if (scheme === undefined || rest === undefined) return text
  // In a URL that does not parse, a password may hold the characters that would end the host.
  const credentials = URL.canParse(text) ? /^[^/?#]*@/ : /^.*@/s
  return scheme + rest.replace(credentials, '').replace(/[?#].*$/s, '')
}
