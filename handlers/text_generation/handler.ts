// A prompt or a conversation in, the model's reply out. See docs/generation.md.

import { anything } from '../../src/base/formats/fields.js'
import { generatorOf } from '../shared/generation/generator.js'
import { encodeText, fitted } from '../shared/generation/limits.js'
import { textsIn } from '../shared/generation/request.js'
import { encodeChat } from './chat-format.js'
import { loadChatTemplate } from './chat-template.js'
import { conversationIn } from './conversation.js'
import { readFormatter } from './formatter.js'

export default generatorOf({ formatter: anything }, async ({ modelDir }, { formatter }, model) => {
  const { vocabulary, limits } = model
  const template = formatter === undefined ? await loadChatTemplate(modelDir) : undefined
  const format = template ?? readFormatter(formatter)
  const reader = { words: format.words, clean: (text: string) => vocabulary.asPlainText(text) }
  return {
    settings: { chat_format: format.name },
    async write(ask, parameters, room) {
      const conversation = ask.body && conversationIn(ask.body, parameters, reader)
      if (conversation === undefined) {
        return {
          prompts: await Promise.all(textsIn(ask).map((text) => encodeText(text, room, model))),
          isList: Array.isArray(ask.input),
          isContinued: !limits.hasEncoder,
        }
      }
      const allowsCut = room.mayCut ?? format.dropsMessages === 'always'
      const ids = await fitted(room, allowsCut, (limit, mayCut) =>
        encodeChat(conversation, format, vocabulary, { limit, mayCut }),
      )
      const continues = conversation.ending === 'continued'
      return {
        prompts: [ids],
        isList: false,
        isContinued: (continues || !format.isChatTemplate) && !limits.hasEncoder,
        trimsStart: !continues && !format.isChatTemplate,
        stopWords: format.stopWords(conversation),
      }
    },
  }
})
