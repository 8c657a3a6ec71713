import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { bytesOf } from './archives.js'

/**
 * A loopback server. `routes` maps a path to its content or to a request listener, and may change
 * while it runs; `fallback` answers the rest.
 */
export async function webHost(t, routes = {}, fallback = respondWith(404)) {
  const requests = []
  const server = createServer((request, response) => {
    const url = new URL(request.url, `http://${request.headers.host}`)
    const path = decodeURIComponent(url.pathname)
    requests.push({ path, url, headers: request.headers })
    const route = routes[path] ?? fallback
    if (typeof route === 'function') route(request, response, url)
    else response.end(bytesOf(route))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const close = () => new Promise((resolve) => server.close(resolve).closeAllConnections())
  t.teardown(close)
  return { url: `http://127.0.0.1:${server.address().port}`, server, routes, requests, close }
}

export function respondWith(status, headers) {
  return (_, response) => response.writeHead(status, headers).end()
}

/** Promises all of `content`, sends half, and hangs up. */
export function cutShort(content) {
  return (_, response) => {
    response.writeHead(200, { 'content-length': content.length })
    response.write(content.subarray(0, content.length >> 1), () => response.destroy())
  }
}

/** Knows `Range`, but not `If-Range`. It hangs up after `maxBytes` of any response. */
export function inRanges(content, headers = {}, maxBytes = Infinity) {
  return (request, response) => {
    const start = Number(/^bytes=(\d+)-$/.exec(request.headers.range)?.[1] ?? 0)
    const rest = content.subarray(start)
    const range = { 'content-range': `bytes ${start}-${content.length - 1}/${content.length}` }
    response.writeHead(start ? 206 : 200, {
      ...headers,
      ...(start && range),
      'content-length': rest.length,
    })
    if (rest.length <= maxBytes || request.method === 'HEAD') response.end(rest)
    else response.write(rest.subarray(0, maxBytes), () => response.destroy())
  }
}

/** Answers with each listener in turn, and with `content` ever after. */
export function thenServe(listeners, content) {
  const left = [...listeners]
  return (request, response) => (left.shift() ?? (() => response.end(content)))(request, response)
}

const digest = (algorithm, bytes) => createHash(algorithm).update(bytes).digest('hex')

/**
 * A stand-in for the Hugging Face Hub, with `repos` as `{ 'org/name': { files, task, tags,
 * revisions, earlierName } }`. Like the real one, it lists files in pages and sends weights from another host.
 */
export async function hubHost(t, repos) {
  const cdn = await webHost(t)
  const commitOf = (repo) => digest('sha1', JSON.stringify(repos[repo]))
  const isLarge = (path) => !path.endsWith('.json')

  function listFiles({ files }, url, response) {
    const entries = Object.entries(files).map(([path, content]) => {
      const bytes = bytesOf(content)
      const lfs = isLarge(path) ? { oid: digest('sha256', bytes) } : undefined
      return { type: 'file', path, size: bytes.length, lfs }
    })
    const start = Number(url.searchParams.get('cursor'))
    if (start + 3 < entries.length) {
      const next = `${url.origin}${url.pathname}?recursive=true&cursor=${start + 3}`
      response.setHeader('link', `<${next}>; rel="next"`)
    }
    response.end(JSON.stringify(entries.slice(start, start + 3)))
  }

  const hub = await webHost(t, {}, (request, response, url) => {
    const form =
      /^(?:\/api\/models)?\/([^/]+(?:\/[^/]+)?)\/(revision|tree|resolve)\/([^/]+)\/?(.*)$/
    const [, name, action, revision, path] = form.exec(url.pathname).map(decodeURIComponent)
    const moved = Object.keys(repos).find((it) => repos[it].earlierName === name)
    if (moved)
      return respondWith(307, { location: request.url.replace(name, moved) })(request, response)
    const repo = repos[name]
    const revisions = repo ? [commitOf(name), ...(repo.revisions ?? ['main'])] : []
    if (!revisions.includes(revision)) return respondWith(404)(request, response)
    if (action === 'tree') return listFiles(repo, url, response)
    if (action === 'revision') {
      return response.end(
        bytesOf({ id: name, sha: revisions[0], pipeline_tag: repo.task, tags: repo.tags }),
      )
    }
    if (!isLarge(path)) return response.end(bytesOf(repo.files[path]))
    if (typeof cdn.routes[`/${path}`] !== 'function') cdn.routes[`/${path}`] = repo.files[path]
    return respondWith(302, { location: `${cdn.url}/${path}?signature=cdn-secret` })(
      request,
      response,
    )
  })
  const downloads = () =>
    hub.requests.flatMap(({ path }) => path.split(/\/resolve\/\w+\//)[1] ?? [])
  return { ...hub, cdn, commitOf, downloads }
}
