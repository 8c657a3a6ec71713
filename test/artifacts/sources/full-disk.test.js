import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { readTree, tarGzOf, zipOf } from '../../support/archives.js'
import { afterShell, serve } from '../../support/cli.js'
import { archiveFiles } from '../../support/sources.js'
import { hubHost, webHost } from '../../support/web-host.js'

// A limit on file size makes writes fail half way, as a full disk does, and needs no mount.
const command = afterShell('ulimit -f 4096')
const large = Buffer.alloc(5 * 2 ** 20)

t.test('a write that finds no room says so, and leaves nothing', async (t) => {
  const files = { ...archiveFiles(), large }
  const host = await webHost(t, {
    '/download.mar': zipOf(files, { large: { method: 0 } }),
    '/zip.mar': zipOf(files),
    '/tar.tar.gz': tarGzOf(files),
    '/wrapped.tar.gz': tarGzOf({ 'inner.mar': zipOf(files) }),
    '/fits.mar': zipOf(archiveFiles()),
  })
  const hub = await hubHost(t, { 'org/m': { files: { 'model.onnx': large } } })
  const server = await serve(t, ['--dt', '--enable-model-api', '--model-store', 'store'], {
    command,
    files: { 'store/.keep': '', 'hf/.keep': '' },
    env: { HF_ENDPOINT: hub.url, HF_HOME: 'hf' },
  })
  const register = (url) => server.manage('POST', `/models?handler=tensor&url=${url}`)
  const filesIn = (folder) => Object.keys(readTree(join(server.cwd, folder)))

  for (const [url, setting] of [
    ...['download.mar', 'zip.mar', 'tar.tar.gz', 'wrapped.tar.gz'].map((name) => [
      `${host.url}/${name}`,
      'state_dir',
    ]),
    ['hf://org/m', 'HF_HOME'],
  ]) {
    const { status, text } = await register(url)
    t.equal(status, 500, url)
    t.match(text, new RegExp(`There is no room for .* set ${setting} to a folder`, 's'), url)
  }
  t.strictSame(
    [filesIn('.ortserve/unpacked'), filesIn('hf'), filesIn('store')],
    [[], ['.keep'], ['.keep']],
  )
  t.equal((await register(`${host.url}/fits.mar`)).status, 200)
  t.strictSame(readdirSync(join(server.cwd, 'store')).sort(), ['.keep', 'fits.mar'])
})
