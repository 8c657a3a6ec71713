import { mkdirSync, readdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import t from 'tap'
import { tarGzOf, under, zipOf } from '../../support/archives.js'
import { anyPorts, runCli, serve } from '../../support/cli.js'
import { unregisterAll } from '../../support/control.js'
import { submit, untilOver } from '../../support/deploying.js'
import { tempFolder } from '../../support/files.js'
import { archiveFiles, doubler, doublerData } from '../../support/sources.js'
import { hubHost, webHost } from '../../support/web-host.js'

const openApi = ['--model-store', 'store', '--disable-token-auth', '--enable-model-api']
const split = { 'net.onnx': doubler('net.bin'), 'net.bin': doublerData }
const named = (modelName) => ({ ...archiveFiles({ modelName }), ...split })

async function checkDoubles(t, server, name) {
  const { body } = await server.predict(name, { inputs: { x: [[1, 2, 3, 4]] } })
  t.strictSame(body, { outputs: { y: [[2, 4, 6, 8]] } }, name)
}

const tags = ['base_model:quantized:org/gone']
const conversions = await hubHost(t, {
  'org/m': { task: 'feature-extraction', tags, files: split },
})
const env = { HF_ENDPOINT: conversions.url, HF_HOME: tempFolder(t), HF_HUB_OFFLINE: '' }
const shared = await serve(t, openApi, { env, files: { 'store/.keep': '' } })

t.test('serves each kind of source, with external data', async (t) => {
  const host = await webHost(t, {
    '/web.mar': zipOf(named('web')),
    '/remote.onnx': split['net.onnx'],
    '/net.bin': doublerData,
  })
  const cwd = tempFolder(t, {
    'store/zipped.mar': zipOf(named('zipped')),
    'store/wrapped.tar.gz': tarGzOf({ 'inner.mar': zipOf(named('wrapped')) }),
    ...under('store/folder', named('folder')),
    ...under('blobs', split),
    'file.tgz': tarGzOf(under('file', named('file'))),
  })
  mkdirSync(join(cwd, 'linked'))
  for (const name of Object.keys(split)) symlinkSync(`../blobs/${name}`, join(cwd, 'linked', name))
  const sources = {
    zipped: 'zipped.mar',
    wrapped: 'wrapped.tar.gz',
    folder: 'folder',
    net: 'blobs/net.onnx',
    linked: 'linked',
    file: pathToFileURL(join(cwd, 'file.tgz')).href,
    web: `${host.url}/web.mar?key=secret`,
    remote: `${host.url.replace('//', '//me:secret@')}/remote.onnx`,
  }
  const server = await serve(t, [...openApi, '--models', ...Object.values(sources)], { cwd })
  for (const name of Object.keys(sources)) await checkDoubles(t, server, name)
  const { stdout, stderr } = await server.stop()
  t.notMatch(stdout + stderr, 'secret')
  t.strictSame(readdirSync(join(cwd, '.ortserve/unpacked')), [])
})

t.test('serves from the hub, and again once the hub has gone', async (t) => {
  const hub = await hubHost(t, { 'org/tiny': { task: 'tabular-regression', files: split } })
  const options = { env: { HF_ENDPOINT: hub.url, HF_HOME: tempFolder(t), HF_HUB_OFFLINE: '' } }
  const args = ['hf://org/tiny', '--handler', 'tensor']
  await checkDoubles(t, await serve(t, args, options), 'tiny')
  await hub.close()
  await checkDoubles(t, await serve(t, args, options), 'tiny')
})

t.test('a conversion whose pooling is unknown gets no guess, by any way in', async (t) => {
  const register = (query) =>
    shared.manage('POST', `/models?initial_workers=1&url=hf://org/m${query}`)
  const unknown = /its base model org\/gone cannot be read/
  for (const query of ['', '&handler=text_embedding'])
    t.match((await register(query)).text, unknown)
  const errorWith = async (config) => {
    const spec = { name: 'm', source: 'hf://org/m', samples: ['a'], config }
    return (await untilOver(shared, (await submit(shared, spec)).body.id)).error
  }
  t.match(await errorWith({ batchSize: 2 }), unknown)
  t.match(await errorWith({ handler: { pooling: 'cls' } }), /tokenizer/, 'it gets to the load')
  t.equal((await register('&handler=tensor')).status, 200)
  await unregisterAll(shared)
})

t.test('an archive from a URL is in the store only while it is registered', async (t) => {
  const host = await webHost(t, { '/a.mar': zipOf(named('m')), '/b.mar': zipOf(named('m')) })
  const stored = () => readdirSync(join(shared.cwd, 'store'))
  const register = (file) =>
    shared.manage('POST', `/models?initial_workers=1&url=${host.url}/${file}`)
  t.equal((await register('a.mar')).status, 200)
  await checkDoubles(t, shared, 'm')
  t.equal((await register('b.mar')).status, 409)
  t.match(await register('c.mar'), { status: 400, body: { type: 'DownloadArchiveException' } })
  t.strictSame(stored(), ['.keep', 'a.mar'])
  t.equal((await shared.manage('DELETE', '/models/m')).status, 200)
  t.strictSame(stored(), ['.keep'])
})

t.test('half an archive stops the start, with the cause', async (t) => {
  const cwd = tempFolder(t, { 'half.mar': zipOf(named('m')).subarray(0, 200) })
  const { code, stderr } = await runCli(['serve', 'half.mar', ...anyPorts], { cwd })
  t.equal(code, 1)
  t.match(stderr, /half\.mar.*truncated/s)
})

t.test('serves what `ortserve archive` writes', async (t) => {
  const cwd = tempFolder(t, split)
  const archive = (...flags) =>
    runCli(['archive', '--serialized-file', 'net.onnx', '--export-path', 'store', ...flags], {
      cwd,
    })
  const formats = ['default', 'zip-store', 'tgz', 'no-archive']
  for (const format of formats) {
    const flags = ['--model-name', format, '--version', '3.0', '--archive-format', format]
    t.match(await archive(...flags), { code: 0, stdout: /^Wrote / })
  }
  const again = ['--model-name', 'default', '-v', '4.0']
  t.match(await archive(...again), { code: 1, stderr: /already exists.*--force/s })
  t.equal((await archive(...again, '-f', '--extra-files', 'net.bin, *.onnx')).code, 0)
  t.match(await archive(...again, '--extra-files', 'absent'), { code: 2, stderr: /absent/ })
  t.match(await archive('-v', '1'), { code: 2, stderr: /--model-name/ })

  const server = await serve(t, [...openApi, '--models', 'all'], { cwd })
  for (const format of formats) await checkDoubles(t, server, format)
  t.equal((await server.describe('default')).modelVersion, '4.0')
})
