import assert from 'node:assert/strict'
import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import { gzipSync } from 'node:zlib'
import fc from 'fast-check'
import t from 'tap'
import { Header, Pax } from 'tar'
import yazl from 'yazl'
import { unpack } from '../../dist/src/artifacts/archive/unpack.js'
import { readOutline } from '../../dist/src/artifacts/onnx/model-files.js'
import { readTree, tarGzOf, tarOf, zipOf } from '../support/archives.js'
import { tempFolder } from '../support/files.js'
import { doubler } from '../support/sources.js'
import { damagedBytes, fuzz } from './file-support.js'

const codes = ['INVALID_MODEL']

t.test('ONNX outlines', (t) => {
  const path = join(tempFolder(t), 'model.onnx')
  return fuzz(t, {
    runs: 200,
    input: damagedBytes([doubler(), doubler('weights.bin')]),
    codes,
    read(bytes) {
      writeFileSync(path, bytes)
      return readOutline(path)
    },
  })
})

const files = { 'a/': '', 'a/b.txt': 'some text '.repeat(9), c: 'more' }
const zip64 = new yazl.ZipFile()
zip64.addBuffer(Buffer.from('wide'), 'a', { forceZip64Format: true, mtime: new Date(1e12) })
zip64.end({ forceZip64Format: true })
const pax = new Pax({ path: `${'long/'.repeat(30)}a`, size: 1 }).encode()
const tars = [tarOf(files), Buffer.concat([pax, tarOf({ a: 'x' })])]

/** Headers with a sound checksum, which damage to their bytes would never give. */
const oddTar = fc
  .array(
    fc.record({
      path: fc.constantFrom('a', 'a/', 'a/b', '.', '._a', 'b'),
      type: fc.constantFrom(
        ...['File', 'File', 'Directory', 'GNUDumpDir', 'SparseFile'],
        'ExtendedHeader',
        'GlobalExtendedHeader',
        'NextFileHasLongPath',
      ),
      size: fc.constantFrom(0, 11, 512, 513),
      content: fc.constantFrom('', '11 size=-1\n', '11 size=99\n', '11 path=..\n', '11 path=12\n'),
    }),
    { minLength: 1, maxLength: 4 },
  )
  .map((entries) => {
    const blocks = Buffer.alloc(entries.length * 1024 + 1536)
    let at = 0
    for (const { content, ...fields } of entries) {
      new Header(fields).encode(blocks, at)
      at += 512
      if (fields.size > 0) at += blocks.write(content.padEnd(512, '\0'), at)
    }
    return blocks
  })

const archives = {
  zips: damagedBytes([zipOf(files, { c: { method: 0 } }), await buffer(zip64.outputStream)]),
  tars: fc.oneof(damagedBytes(tars), oddTar),
  'gzipped tars': fc.oneof(
    damagedBytes([tarGzOf(files)]),
    damagedBytes(tars).map((it) => gzipSync(it)),
  ),
}

for (const [kind, input] of Object.entries(archives)) {
  t.test(kind, (t) => {
    const root = tempFolder(t)
    const [archive, folder] = [join(root, 'a.mar'), join(root, 'out')]
    const limits = { entries: 50, bytes: 1000 }
    async function read(bytes) {
      writeFileSync(archive, bytes)
      rmSync(folder, { recursive: true, force: true })
      mkdirSync(folder)
      await unpack(archive, folder, { limits }).finally(() => {
        assert.deepEqual(readdirSync(root).sort(), ['a.mar', 'out'])
        assert.ok(Buffer.concat(Object.values(readTree(folder))).length <= limits.bytes)
      })
    }
    return fuzz(t, { runs: 80, input, codes, read })
  })
}
