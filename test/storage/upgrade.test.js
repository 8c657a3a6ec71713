import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { SequenceFile } from '../../dist/src/storage/sequence-file.js'
import { tempFolder } from '../support/files.js'
import { unpack } from '../support/upgrade-suite.js'
import { checkWhole } from './upgrade-support.js'

t.test('what version 0.1.0 stored opens whole', async (t) =>
  checkWhole(t, await unpack(t, 'embedded.tar.gz')),
)

t.test('the file of sequences names its format, and a newer one is rejected', async (t) => {
  const folder = tempFolder(t, { newer: 'format 2\n+key 1' })
  const file = new SequenceFile(join(folder, 'sequences'), console)
  file.append('+key 1')
  t.equal(readFileSync(join(folder, 'sequences'), 'utf8'), 'format 1\n+key 1')
  t.strictSame(file.read(), ['+key 1'])
  t.throws(() => new SequenceFile(join(folder, 'newer'), console), /A newer version of ortserve/)
})
