import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { Vocabulary } from '../../dist/handlers/shared/generation/vocabulary.js'
import { encodeChat, promptOf } from '../../dist/handlers/text_generation/chat-format.js'
import { loadChatTemplate } from '../../dist/handlers/text_generation/chat-template.js'
import { conversationIn } from '../../dist/handlers/text_generation/conversation.js'
import { projectRoot } from '../support/files.js'
import { runReference } from './support/python.js'

const { folder, expected } = await runReference(t, 'chat_prompts.py')

for (const [name, cases] of Object.entries(expected.chats)) {
  t.test(`${name}: ${cases.length} chats get apply_chat_template's text and ids`, async (t) => {
    const format = await loadChatTemplate(join(folder, name))
    const vocabulary = new Vocabulary(join(folder, name))
    const reader = { words: format.words, clean: (text) => vocabulary.asPlainText(text) }
    async function apply(request) {
      const conversation = conversationIn(request, {}, reader)
      const { ids } = await encodeChat(conversation, format, vocabulary, { limit: Infinity })
      return { prompt: promptOf(conversation, format), ids }
    }
    for (const { request, right } of cases) {
      const got = await apply(request).catch(({ statusCode }) => ({ status: statusCode }))
      t.strictSame(got, right)
    }
    t.ok(cases.filter(({ right }) => right.status).length <= 4, 'most are prompts, not rejections')
  })
}

t.test("the outputs that the engine is tested against are Python's", async (t) => {
  const recorded = readFileSync(
    join(projectRoot, 'test/runtime/generation/data/jinja.json'),
    'utf8',
  )
  t.strictSame(JSON.parse(recorded).outputs, expected.snippets)
})
