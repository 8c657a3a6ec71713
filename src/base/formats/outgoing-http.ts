// What the server's downloads and the commands that call a server have in common.
import { unescape as percentDecode } from 'node:querystring'

/** The Authorization header for the credentials in a URL, if it has any. */
export function basicAuthorization({ username, password }: URL): string | undefined {
  if (username === '' && password === '') return undefined
  return `Basic ${Buffer.from(percentDecode(`${username}:${password}`)).toString('base64')}`
}

/** The options of undici's `EnvHttpProxyAgent`. Throws if a proxy's variable is no URL. */
export function proxyOptions(env: NodeJS.ProcessEnv) {
  // Empty rather than undefined, or undici would read process.env itself.
  const variable = (name: string): string => env[name.toLowerCase()] || env[name] || ''
  function proxy(name: string): string {
    const value = variable(name).trim()
    const url = value === '' || value.includes('://') ? value : `http://${value}`
    if (url === '' || URL.canParse(url)) return url
    throw new Error(`${name} is not a URL. Write it as http://HOST:PORT.`)
  }
  return {
    httpProxy: proxy('HTTP_PROXY'),
    httpsProxy: proxy('HTTPS_PROXY'),
    noProxy: variable('NO_PROXY'),
    // Many proxies allow CONNECT to port 443 only, so plain http is forwarded instead.
    proxyTunnel: false,
  }
}

/** What to do about a connection's error code, if the certificate is the cause. */
export function certificateAdvice(code: string): string | undefined {
  if (!/CERT|SIGNATURE/.test(code)) return undefined
  return 'To trust a private certificate authority, set NODE_EXTRA_CA_CERTS.'
}

/** The first `limit` bytes of a response. The rest is never read. */
export async function readUpTo(body: AsyncIterable<Buffer>, limit: number): Promise<Buffer> {
  const chunks: Buffer[] = []
  let size = 0
  for await (const chunk of body) {
    chunks.push(chunk)
    size += chunk.length
    if (size >= limit) break
  }
  return Buffer.concat(chunks, Math.min(size, limit))
}
