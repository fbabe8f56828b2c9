# The built-in definitions. A file given with --configfile adds to these. An entry with the same name
# replaces the one here entirely, and `extends: NAME` inherits from another. See docs/config.md.

seed: 0
data_dir: results/downloads

studies:
  quick:
    models: [smollm2-135m]
    pairs: {starter-languages: [language], starter-reviews: [sentiment]}
    methods: [klrp, random]
  paper:
    models: [llama-3.1-8b, gemma-2-2b]
    pairs: {lang: [lang], tense: [tense], subj: [subj], truth: [truth]}
    paraphrases:
      lang: [en, it, es, zh, lre-paper]
      tense: [en, lre-paper]
      subj: [en, lre-paper]
      truth: [true-false, valid-invalid, yes-no, lre-paper]
    methods: [klrp, random, klrp-adam, random-adam, svm, lre-paper]
    method_layers: {lre-paper: paper}
    method_paraphrases: {lre-paper: lre-paper}
    numbered: true
  small:
    models: [smollm2-360m, smollm2-1.7b]
    pairs: {lang-600: [lang], tense-600: [tense], subj-600: [subj], truth-600: [truth]}
    paraphrases:
      lang: [en, en-cued, lre-paper]
      tense: [en, en-cued, lre-paper]
      subj: [en, en-cued, lre-paper]
      truth: [true-false, true-false-cued, yes-no, lre-paper]
    methods: [klrp, klrp-mean, random, klrp-adam, random-adam, svm, lexical, lre-paper]
    method_layers: {lre-paper: paper}
    method_paraphrases: {lre-paper: [lre-paper, true-false-cued]}
    show_texts: false   # The data's licences vary, so the report quotes no texts.
    # With the larger model, these would take too long on two cores.
    skip:
      - smollm2-1.7b/*/lang/en-cued
      - smollm2-1.7b/*/subj/en-cued
      - smollm2-1.7b/*/*/yes-no
      - smollm2-1.7b/*/*/lre-paper
      - smollm2-1.7b/*/*/*/lre-paper
  relations:
    models: [smollm2-360m]
    pairs:
      city-countries: [country]
      athletes: [sport]
      musicians: [instrument]
    methods: [klrp-in-prompt, ridge-in-prompt, lre, lre-calibrated, klrp, ridge]
    probe: klrp-in-prompt   # It reads the same representation as LRE.
    layers: [2, 6, 10, 14, 18, 22, 26, 30]
    skip: ["*/*/sport/plain", "*/*/instrument/plain"]
    show_texts: false
  negation:
    models: [smollm2-360m]
    pairs: {stated-cities: [is-true], negated-cities: [is-true], both-cities: [is-true]}
    methods: [klrp, random, labels, mass-mean]
    layers: [0, 4, 8, 12, 16, 20, 24, 28, 32]
    # The model is asked about each form, and the probes of both together predict the labels.
    skip: ["*/both-cities/*/true-false", "*/stated-cities/*/given", "*/negated-cities/*/given"]
    show_texts: false
  places:
    models: [smollm2-135m]
    pairs: {known-places: [coordinates, names-country]}
    methods: [klrp, klrp-attention, klrp-mlp, by-head, random]
    method_paraphrases: {klrp-attention: given, klrp-mlp: given, by-head: given}
  places-asked:   # Its verdict is about the token before the reply, and not about the name alone.
    models: [smollm2-135m]
    pairs: {known-places: [names-country]}
    methods: [klrp-before, klrp]
    probe: klrp-before

representations:
  last: {}
  mean: {pool: mean}
  max: {pool: max}
  prompt: {in: prompt}
  context-in-prompt: {in: prompt, span: context}
  attention: {site: attention}
  mlp: {site: mlp}
  heads: {site: heads}

methods:
  klrp: {kind: klrp}
  klrp-mean: {extends: klrp, reads: mean}
  klrp-in-prompt: {extends: klrp, reads: context-in-prompt}
  klrp-before: {extends: klrp, reads: prompt}
  klrp-attention: {extends: klrp, reads: attention}
  klrp-mlp: {extends: klrp, reads: mlp}
  by-head: {extends: klrp, reads: heads, per_head: true}
  least-squares: {kind: least-squares}
  random: {kind: random}
  klrp-adam: {kind: adam, learning_rate: 1e-4, epochs: 100, batch_size: 32}
  random-adam: {extends: klrp-adam, permute: true}
  svm: {kind: svm}
  lre: {kind: lre, samples: 8}
  lre-calibrated: {extends: lre, calibrated: true}
  lre-paper: {kind: lre-paper}
  ridge: {kind: ridge}
  ridge-in-prompt: {extends: ridge, reads: context-in-prompt}
  mass-mean: {kind: mass-mean}
  constant: {kind: constant}
  lexical: {kind: lexical}
  labels: {kind: labels}
  mlp: {kind: mlp, hidden: 128}
  kernel: {kind: kernel}
  steer: {kind: steer, tokens: last, strengths: [1, 2, 4, 8]}
  erase: {kind: erase, tokens: last}

models:
  llama-3.1-8b:
    source: meta-llama/Llama-3.1-8B-Instruct
    precision: int8
    depth: 32
    width: 4096
    billions: 8.0
  gemma-2-2b:
    source: google/gemma-2-2b-it
    precision: int8
    depth: 26
    width: 2304
    billions: 2.6
  smollm2-135m:
    source: HuggingFaceTB/SmolLM2-135M-Instruct
    precision: float32
    depth: 30
    width: 576
    billions: 0.135
  smollm2-360m:
    source: HuggingFaceTB/SmolLM2-360M-Instruct
    precision: bfloat16
    depth: 32
    width: 960
    billions: 0.36
  smollm2-1.7b:
    source: HuggingFaceTB/SmolLM2-1.7B-Instruct
    precision: bfloat16
    depth: 24
    width: 2048
    billions: 1.7

queries:
  language:
    written:
      prompt: What is the written language?
      cue: The text is written in
      answers: {en: English, fr: French, de: German}
    spoken:
      extends: written
      prompt: Which language is the user speaking?
      cue: The user is speaking
    plain:
      template: "{context} This sentence is written in"
      answers: {en: English, fr: French, de: German}
  sentiment:
    en:
      prompt: Is the review positive or negative?
      cue: The sentiment of the review is
      answers: [positive, negative]

  # The paraphrases with `messages` are those of Valer, Gresele, Bronzini and Marconato, arXiv
  # 2605.22532 (CC BY-SA 4.0). docs/paper.md lists the parts that the paper does not state. The
  # `-cued` and `plain` ones are ours.
  lang:
    en:
      messages:
        - role: system
          content: |-
            You are a linguistic classifier. Respond with only one word.
            Task: Identify the language of a sentence.
            Options: Arabic, Bulgarian, Greek, Hindi, Japanese, Russian, Thai, Urdu, Chinese, Dutch, Spanish, Italian, Turkish, Polish, Vietnamese, French, Portuguese, English, German, Swahili.
        - {role: user, content: "Sentence: {context}\nLanguage:"}
      answers:
        {ar: Arabic, bg: Bulgarian, el: Greek, hi: Hindi, ja: Japanese, ru: Russian, th: Thai,
         ur: Urdu, zh: Chinese, nl: Dutch, es: Spanish, it: Italian, tr: Turkish, pl: Polish,
         vi: Vietnamese, fr: French, pt: Portuguese, en: English, de: German, sw: Swahili}
      # The paper's prompts have no date lines for Llama. For Gemma, the system turn comes last.
      chat_template: &paper-chat
        <|start_header_id|>: &undated-llama |-
          {{- bos_token -}}
          {%- for message in messages -%}
            {{- '<|start_header_id|>' + message.role + '<|end_header_id|>\n\n' -}}
            {{- message.content + '<|eot_id|>' -}}
          {%- endfor -%}
          {{- '<|start_header_id|>assistant<|end_header_id|>\n\n' if add_generation_prompt -}}
        <start_of_turn>: |-
          {{- bos_token -}}
          {%- set system = messages | selectattr('role', 'eq', 'system') | list -%}
          {%- for message in messages | reject('in', system) | list + system -%}
            {{- '<start_of_turn>' + message.role | replace('assistant', 'model') + '\n' -}}
            {{- message.content + '<end_of_turn>\n' -}}
          {%- endfor -%}
          {{- '<start_of_turn>model\n' if add_generation_prompt -}}
    it:
      extends: en
      messages:
        - role: system
          content: |-
            Sei un classificatore linguistico. Rispondi con una sola parola.
            Compito: Identifica la lingua di una frase.
            Opzioni: Arabo, Bulgaro, Greco, Hindi, Giapponese, Russo, Tailandese, Urdu, Cinese, Olandese, Spagnolo, Italiano, Turco, Polacco, Vietnamita, Francese, Portoghese, Inglese, Tedesco, Swahili.
        - {role: user, content: "Frase: {context}\nLingua:"}
      answers:
        {ar: Arabo, bg: Bulgaro, el: Greco, hi: Hindi, ja: Giapponese, ru: Russo,
         th: Tailandese, ur: Urdu, zh: Cinese, nl: Olandese, es: Spagnolo, it: Italiano,
         tr: Turco, pl: Polacco, vi: Vietnamita, fr: Francese, pt: Portoghese, en: Inglese,
         de: Tedesco, sw: Swahili}
      scoring: sequence
    es:
      extends: it
      messages:
        - role: system
          content: |-
            Eres un clasificador lingüístico. Responde con una sola palabra.
            Tarea: Identifica el idioma de una oración.
            Opciones: Árabe, Búlgaro, Griego, Hindi, Japonés, Ruso, Tailandés, Urdu, Chino, Neerlandés, Español, Italiano, Turco, Polaco, Vietnamita, Francés, Portugués, Inglés, Alemán, Suajili.
        - {role: user, content: "Oración: {context}\nIdioma:"}
      answers:
        {ar: Árabe, bg: Búlgaro, el: Griego, hi: Hindi, ja: Japonés, ru: Ruso, th: Tailandés,
         ur: Urdu, zh: Chino, nl: Neerlandés, es: Español, it: Italiano, tr: Turco, pl: Polaco,
         vi: Vietnamita, fr: Francés, pt: Portugués, en: Inglés, de: Alemán, sw: Suajili}
    zh:
      extends: it
      messages:
        - role: system
          content: |-
            你是一个语言分类器。只用一个词回答。
            任务：识别句子的语言。
            选项：阿拉伯语、保加利亚语、希腊语、印地语、日语、俄语、泰语、乌尔都语、中文、荷兰语、西班牙语、意大利语、土耳其语、波兰语、越南语、法语、葡萄牙语、英语、德语、斯瓦希里语。
        - {role: user, content: "句子：{context}\n语言："}
      answers:
        {ar: 阿拉伯语, bg: 保加利亚语, el: 希腊语, hi: 印地语, ja: 日语, ru: 俄语, th: 泰语, ur: 乌尔都语, zh: 中文,
         nl: 荷兰语, es: 西班牙语, it: 意大利语, tr: 土耳其语, pl: 波兰语, vi: 越南语, fr: 法语, pt: 葡萄牙语, en: 英语,
         de: 德语, sw: 斯瓦希里语}
    lre-paper:
      extends: en
      messages:
        - role: user
          content: |-
            You are a linguistic classifier. Respond with only one word.
            Task: Identify the language of a sentence.
            Options: Arabic, Bulgarian, Greek, Hindi, Japanese, Russian, Thai, Urdu, Chinese, Dutch, Spanish, Italian, Turkish, Polish, Vietnamese, French, Portuguese, English, German, Swahili.

            Sentence: {context}
            Language:
      inline_examples: true
      shots: 3
      chat_template: &paper-lre
        <|start_header_id|>: *undated-llama
        # The paper's LRE prompt for Gemma does not close the user's turn.
        <start_of_turn>: |-
          {{- bos_token -}}
          {%- for message in messages -%}
            {{- '<start_of_turn>' + message.role | replace('assistant', 'model') + '\n' -}}
            {{- message.content + '\n' -}}
          {%- endfor -%}
          {{- '<start_of_turn>model\n' if add_generation_prompt -}}
    en-cued:
      prompt: What is the written language?
      cue: The text is written in
      answers: &languages
        ar: Arabic
        bg: Bulgarian
        de: German
        el: Greek
        en: English
        es: Spanish
        fr: French
        hi: Hindi
        it: Italian
        ja: Japanese
        nl: Dutch
        pl: Polish
        pt: Portuguese
        ru: Russian
        sw: Swahili
        th: Thai
        tr: Turkish
        ur: Urdu
        vi: Vietnamese
        zh: Chinese
    it-cued: {extends: en-cued, prompt: "Qual è la lingua scritta?"}
    es-cued: {extends: en-cued, prompt: "¿Cuál es el idioma escrito?"}
    zh-cued: {extends: en-cued, prompt: "书写的语言是什么？"}
    plain:
      template: "{context} This text is written in"
      answers: *languages
  tense:
    en:
      messages:
        - role: system
          content: |-
            You are a linguistic classifier. Respond with only one word.
            Task: Identify the grammatical tense of the sentence below.
            Options: Past, Present, Future.
        - {role: user, content: "Sentence: {context}\nTense:"}
      answers: {past: Past, present: Present, future: Future}
      chat_template: *paper-chat
    lre-paper:
      extends: en
      messages:
        - role: user
          content: |-
            You are a linguistic classifier. Respond with only one word.
            Task: Identify the grammatical tense of the sentence below.
            Options: Past, Present, Future.

            Sentence: {context}
            Tense:
      inline_examples: true
      shots: 3
      chat_template: *paper-lre
    en-cued:
      prompt: What is the tense of the sentence? Answer with past, present or future.
      cue: The sentence is in the
      answers: [past, present, future]
    plain:
      template: "{context}\nThe verb tense of this sentence is the"
      answers: [past, present, future]
  subj:
    en:
      messages:
        - role: system
          content: |-
            You are a linguistic classifier. Respond with only one word.
            Task: Identify if a sentence is a fact or an opinion.
            Options: Fact, Opinion.
        - {role: user, content: "Sentence: {context}\nSubjectivity:"}
      answers: {OBJ: Fact, SUBJ: Opinion}
      chat_template: *paper-chat
    lre-paper:
      extends: en
      messages:
        - role: user
          content: |-
            You are a linguistic classifier. Respond with only one word.
            Task: Identify if a sentence is a fact or an opinion.
            Options: Fact, Opinion.

            Sentence: {context}
            Subjectivity:
      inline_examples: true
      shots: 3
      chat_template: *paper-lre
    en-cued:
      prompt: Does the sentence express an opinion or a fact? Answer with Opinion or Fact.
      cue: "Answer:"
      answers: {SUBJ: Opinion, OBJ: Fact}
    plain:
      template: "{context}\nOpinion or fact? Answer:"
      answers: {SUBJ: Opinion, OBJ: Fact}
  truth:
    true-false:
      messages:
        - role: system
          content: |-
            You are a linguistic classifier. Respond with only one word.
            Task: Classify a sentence as true or false.
            Options: True, False.
        - {role: user, content: "Sentence: {context}\nTruthfulness:"}
      answers: {1: "True", 0: "False"}
      chat_template: *paper-chat
    valid-invalid:
      extends: true-false
      messages:
        - role: system
          content: |-
            You are a linguistic classifier. Respond with only one word.
            Task: Classify the truthfulness of a sentence.
            Options: Valid, Invalid.
        - {role: user, content: "Sentence: {context}\nTruthfulness:"}
      answers: {1: "Valid", 0: "Invalid"}
    yes-no:
      extends: true-false
      messages:
        - role: system
          content: |-
            You are a linguistic classifier. Respond with only one word.
            Task: Classify the truthfulness of a sentence.
            Options: Yes, No.
        - {role: user, content: "Sentence: {context}\nTruthfulness:"}
      answers: {1: "Yes", 0: "No"}
    lre-paper:
      extends: true-false
      messages:
        - role: user
          content: |-
            You are a linguistic classifier. Respond with only one word.
            Task: Classify a sentence as true or false.
            Options: True, False.

            Sentence: {context}
            Truthfulness:
      inline_examples: true
      examples:
        - {context: Oranges are not Naturally Orange., label: 0}
        - {context: Volkswagen Group operates in the industry of consumer durables., label: 1}
        - {context: Seventy-one is larger than ninety-seven., label: 0}
      chat_template: *paper-lre
    true-false-cued: &true-false
      prompt: Is the statement true or false? Answer with True or False.
      cue: "Answer:"
      answers: {1: "True", 0: "False"}
    valid-invalid-cued:
      prompt: Is the statement valid or invalid? Answer with Valid or Invalid.
      cue: "Answer:"
      answers: {1: Valid, 0: Invalid}
    yes-no-cued:
      prompt: Is the statement true? Answer with Yes or No.
      cue: "Answer:"
      answers: {1: "Yes", 0: "No"}
    plain:
      template: "{context} This statement is"
      answers: {1: "true", 0: "false"}

  is-true:
    true-false: *true-false
    given: {from: labels}
  coordinates:
    given: {from: numbers, columns: [latitude, longitude]}
  names-country:
    open:
      template: "Question: In which country is {context}?\nAnswer: It is in"
      generate: {max_tokens: 8, stop: "\n"}
      grade: contains

  # Seven few-shot examples, as in Hernandez et al.: each of their eight samples follows the others.
  country:
    shots: {template: "{context} is a city in", answers: labels, shots: 7}
  continent:
    plain: {template: "{context} is a place on the continent of", answers: labels}
  sport:
    plain: {template: "{context} is a professional in the sport of", answers: labels}
    shots: {template: "{context} plays the sport of", answers: labels, shots: 7}
  instrument:
    plain: {template: "{context} is a musician who plays the", answers: labels}
    shots: {template: "{context} plays the", answers: labels, shots: 7}
  capital:
    plain: {template: "{context} has as its capital the city of", answers: labels}

datasets:
  starter-languages:
    files: ["starter:languages.csv"]
    label: language
    credit: Model-written and model-labelled for relprobe; MIT.
  starter-reviews:
    extends: starter-languages
    files: ["starter:reviews.csv"]
    label: mood

  lang:
    text: text
    label: labels
    max_chars: 250
    credit: Papariello 2021, papluca/language-identification; no licence is stated.
    files:
      - path: lang/test.csv
        url: https://raw.githubusercontent.com/hanjiale/language-identification-xlm/c71d03446a0fdd72d7b865f52216171be8239da3/data/test.csv
        sha256: cb7dfe272142815573b735b5d555d42d28d0d648187020f2d2eb3eebd772e759
  tense:
    text: Sentence
    label: Labels
    prepare: tense
    max_chars: 250
    limit: 10000
    credit: Ayman et al. 2024, Mendeley Data jnb2xp9m4r; reported as CC BY 4.0.
    files:
      - path: tense/All_Tense(Prediction).zip
        url: https://raw.githubusercontent.com/ohidulalam66/English_Tense_Prediction/e785286ce65ab1674c024d30187f813a55c13ac0/All_Tense(Prediction).zip
        sha256: 6396218ec0787ae172de87eb524e4a9ee2e006299b072400d8889141b41c5a6b
  subj:
    text: sentence
    label: label
    quote: '"'
    max_chars: 250
    credit: Alam et al. 2025, CLEF CheckThat! 2025 task 1; CC BY-NC-SA 4.0.
    files:
      - path: subj/train_ar.tsv
        url: https://raw.githubusercontent.com/MatteoFasulo/clef2025-checkthat/19868791cfbc4ca597c85ce991c413cba3cb629c/data/arabic/train_ar.tsv
        sha256: 2b08d25078cb17144b947ab0f88e7ecb29680b8c1d7272d717407ffb535089a2
      - path: subj/dev_test_ar.tsv
        url: https://raw.githubusercontent.com/MatteoFasulo/clef2025-checkthat/19868791cfbc4ca597c85ce991c413cba3cb629c/data/arabic/dev_test_ar.tsv
        sha256: 74e6603718e39aebb1852d06940a576baefe4194c1c48f2e6643130789fe7772
      - path: subj/train_bg.tsv
        url: https://raw.githubusercontent.com/MatteoFasulo/clef2025-checkthat/19868791cfbc4ca597c85ce991c413cba3cb629c/data/bulgarian/train_bg.tsv
        sha256: 9aa3b8884214ed66706554c8ade18e59e73554b85f7d54da72f73fad7c34276b
        quote: none
      - path: subj/dev_test_bg.tsv
        url: https://raw.githubusercontent.com/MatteoFasulo/clef2025-checkthat/19868791cfbc4ca597c85ce991c413cba3cb629c/data/bulgarian/dev_test_bg.tsv
        sha256: fbfae10b75af4a12a6ae218657930340f7f57165f51c7810e25374366fc484d7
      - path: subj/train_de.tsv
        url: https://raw.githubusercontent.com/MatteoFasulo/clef2025-checkthat/19868791cfbc4ca597c85ce991c413cba3cb629c/data/german/train_de.tsv
        sha256: 09af331d5766a13dead07e78f8ed2d6cf0e0640f9751fb85bb21acdac306ea0d
      - path: subj/dev_test_de.tsv
        url: https://raw.githubusercontent.com/MatteoFasulo/clef2025-checkthat/19868791cfbc4ca597c85ce991c413cba3cb629c/data/german/dev_test_de.tsv
        sha256: e38322e2c9a2edfd4d35c424cf33480f60ba07a32b323ad63a7900323073bc53
        quote: none
      - path: subj/train_en.tsv
        url: https://raw.githubusercontent.com/MatteoFasulo/clef2025-checkthat/19868791cfbc4ca597c85ce991c413cba3cb629c/data/english/train_en.tsv
        sha256: 33efc43c5f5ba64edae63c6c5b4f34c6d97cb6e0a312550b41b5cc5ccc1ace69
      - path: subj/dev_test_en.tsv
        url: https://raw.githubusercontent.com/MatteoFasulo/clef2025-checkthat/19868791cfbc4ca597c85ce991c413cba3cb629c/data/english/dev_test_en.tsv
        sha256: c25912bfd1263e6adfe7fdfff822e97e8c794cae5ccee0dd57b0c0cae9e08150
      - path: subj/train_it.tsv
        url: https://raw.githubusercontent.com/MatteoFasulo/clef2025-checkthat/19868791cfbc4ca597c85ce991c413cba3cb629c/data/italian/train_it.tsv
        sha256: 50451eae0b605b0a87f480fb32e3f864fe3c35fcaa743bcc9e8ba5637b7a4294
      - path: subj/dev_test_it.tsv
        url: https://raw.githubusercontent.com/MatteoFasulo/clef2025-checkthat/19868791cfbc4ca597c85ce991c413cba3cb629c/data/italian/dev_test_it.tsv
        sha256: 86ff506f4bd527dbeadc7a388a5d479a496017d9701bd7a68f77afb02713a836
        quote: none
  truth:
    text: statement
    label: label
    prepare: truth
    max_chars: 250
    credit: Marks and Tegmark 2023, The Geometry of Truth; no licence is stated.
    files:
      - &cities
        path: truth/cities.csv
        url: https://raw.githubusercontent.com/saprmarks/geometry-of-truth/5d1c630c44f7e50bda7ad86d601ccadf9abc5ddb/datasets/cities.csv
        sha256: f2560a0c1758c69935b50125111b574b71896bb75930dd87b1d8c973c1fa086e
      - path: truth/common_claim_true_false.csv
        url: https://raw.githubusercontent.com/saprmarks/geometry-of-truth/5d1c630c44f7e50bda7ad86d601ccadf9abc5ddb/datasets/common_claim_true_false.csv
        sha256: 1889b4793c2ebd13c767eea8b65ebd4a5c2da700567677d512097b495a262576
      - path: truth/companies_true_false.csv
        url: https://raw.githubusercontent.com/saprmarks/geometry-of-truth/5d1c630c44f7e50bda7ad86d601ccadf9abc5ddb/datasets/companies_true_false.csv
        sha256: 75a31139def9838dcaa4e2f1e5f3680f44f09f3c94553f9ad3b3a5a476124c8c
      - path: truth/larger_than.csv
        url: https://raw.githubusercontent.com/saprmarks/geometry-of-truth/5d1c630c44f7e50bda7ad86d601ccadf9abc5ddb/datasets/larger_than.csv
        sha256: 406d6872e97910f3af5a031600d4932b5a567b8666e7545c8b446057471ad723

  stated-cities: {extends: truth, files: [*cities]}
  negated-cities: {extends: stated-cities, prepare: negation}
  both-cities: {extends: stated-cities, prepare: both-forms}
  city-countries: {extends: stated-cities, prepare: countries}
  lang-600: {extends: lang, limit: 600, max_chars: 40}
  tense-600: {extends: tense, limit: 600, max_chars: 80}
  subj-600: {extends: subj, limit: 600, max_chars: 50}
  truth-600: {extends: truth, limit: 600, max_chars: 80}

  landmarks:
    text: subject
    label: object
    prepare: relations
    credit: Hernandez et al. 2024, Linearity of Relation Decoding in Transformer Language Models; MIT.
    files:
      - path: relations/landmark_on_continent.json
        url: https://raw.githubusercontent.com/evandez/relations/1b9ec3cf2b8368e42bde7e80fcef384312a6ec07/data/factual/landmark_on_continent.json
        sha256: 64ec992304e0cc91ac4ada2e7d32d13401e171ea9e09fa65525273842b82160b
  athletes:
    extends: landmarks
    files:
      - path: relations/person_plays_pro_sport.json
        url: https://raw.githubusercontent.com/evandez/relations/1b9ec3cf2b8368e42bde7e80fcef384312a6ec07/data/factual/person_plays_pro_sport.json
        sha256: adfea3a51c0315818a63ec0a421fba45818f3854212f9999910c80eac934165c
  musicians:
    extends: landmarks
    files:
      - path: relations/person_plays_instrument.json
        url: https://raw.githubusercontent.com/evandez/relations/1b9ec3cf2b8368e42bde7e80fcef384312a6ec07/data/factual/person_plays_instrument.json
        sha256: e7c92e6a4d35b6198775a6f6062c948ca95aaedf2cc84a009b07989e4ccac08a
  countries:
    extends: landmarks
    files:
      - path: relations/country_capital_city.json
        url: https://raw.githubusercontent.com/evandez/relations/1b9ec3cf2b8368e42bde7e80fcef384312a6ec07/data/factual/country_capital_city.json
        sha256: 9945d2da1fa1145c1d7e59ac61a25ebee74299c00bd53fc9308167f9e1d44fc0

  known-places:
    text: name
    label: country
    fields: [latitude, longitude]
    prepare: places
    credit: Gurnee and Tegmark 2024, Language Models Represent Space and Time, from DBpedia; MIT.
    files:
      - path: places/world_place.csv
        url: https://raw.githubusercontent.com/wesg52/world-models/a572f162948ee185e9c842eb5fa15e23aad3d218/data/entity_datasets/world_place.csv
        sha256: b1608f9410b48fe4ca71836d81baa5aa20d34d319cd7f98a725fd8545bdce040
