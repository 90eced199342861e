"""logit_sample inside transformers' generate(), and the examples in examples.txt."""

import doctest
import glob
import subprocess
import unittest

import torch
import transformers
from command_line import tokens
from logit_sample import LogitsProcessor, _core, for_generate, record
from tiny_model import BATCH, IDS, ONE, tiny_model

SETTINGS = dict(seed=5, top_p=0.95, temp=0.8, presence_penalty=1.5)
FLAGS = ["--top-p", 0.95, "--temp", 0.8, "--presence-penalty", 1.5]
FLAGS += ["--samplers", "penalties;temperature;top_p"]
OUTPUT = dict(max_new_tokens=20, output_logits=True, return_dict_in_generate=True)
GPT2 = "openai-community/gpt2"


def tiny_t5(**generation):
    torch.manual_seed(1)
    sizes = dict(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    config = transformers.T5Config(decoder_start_token_id=0, **sizes, **IDS)
    model = transformers.T5ForConditionalGeneration(config).eval()
    model.generation_config.update(**generation)
    return model


def ours(arguments):
    return arguments["logits_processor"][-1]


class Generate(unittest.TestCase):
    def check(self, output, prompts, *flags):
        rows = torch.stack(output.logits, 1)
        self.assertEqual(len(rows), len(prompts))
        for i, prompt in enumerate(prompts):
            seed = _core.sequence_seed(5, i) if i else 5
            expected = tokens(rows[i], *FLAGS, "--seed", seed, "--prompt-ids", prompt, *flags)
            made = output.sequences[i, -rows.shape[1] :].tolist()
            self.assertEqual(made, expected + [0] * (len(made) - len(expected)))

    def test_the_models_own_way_of_drawing_changes_nothing(self):
        for own in [
            {},
            dict(do_sample=True, temperature=0.1, top_k=2, typical_p=0.2),
            dict(num_beams=3),
            dict(prompt_lookup_num_tokens=3),
        ]:
            with self.subTest(own):
                output = tiny_model(**own).generate(**for_generate(BATCH, **SETTINGS), **OUTPUT)
                self.check(output, ["5,6", "1,2,1,2"])

    def test_the_models_own_processors_are_kept(self):
        for make in tiny_model, tiny_t5:
            plain = make().generate(**BATCH, max_new_tokens=8)
            first = int(plain[0, -8])
            for own in [
                dict(forced_bos_token_id=7, encoder_repetition_penalty=9.0),
                dict(forced_eos_token_id=11),
                dict(suppress_tokens=[first]),
                dict(begin_suppress_tokens=[first]),
                dict(bad_words_ids=[[first]]),
                dict(sequence_bias=[[[first], -20.0]]),
                dict(eos_token_id=first, min_length=7),
                dict(eos_token_id=first, min_new_tokens=3),
                dict(eos_token_id=11, exponential_decay_length_penalty=(2, 9.0)),
                dict(repetition_penalty=9.0),
                dict(no_repeat_ngram_size=1),
            ]:
                with self.subTest(make=make, own=own):
                    greedy = make(**own).generate(**BATCH, max_new_tokens=8).tolist()
                    self.assertNotEqual(greedy, plain.tolist())
                    made = make(**own).generate(**for_generate(BATCH, temp=0), max_new_tokens=8)
                    self.assertEqual(made.tolist(), greedy)

    def test_whisper(self):
        model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
        torch.manual_seed(1)
        for frames, more in (3000, {}), (3100, dict(return_timestamps=True)):
            inputs = dict(input_features=torch.randn(1, 80, frames) * 0.3)
            more.update(language="en", max_new_tokens=6)
            made = model.generate(**for_generate(inputs, temp=0), **more)
            self.assertEqual(made.tolist(), model.generate(**inputs, **more).tolist())

    def test_the_order_and_names_are_those_of_transformers(self):
        torch.manual_seed(1)
        inputs = dict(input_ids=torch.tensor([[3, 4, 5] + [1] * 70]))
        for settings in [
            dict(top_p=0.7, temperature=3.0),
            dict(min_p=0.3, temperature=0.5, repetition_penalty=4.0),
            dict(typical_p=0.5, top_p=0.8, top_k=9, temperature=2.0),
            dict(top_h=0.8, epsilon_cutoff=0.05, eta_cutoff=0.05, no_repeat_ngram_size=1),
        ]:
            with self.subTest(settings):
                model = tiny_model(repetition_penalty=2.0 if "min_p" in settings else None)
                one = dict(max_new_tokens=1, output_scores=True, return_dict_in_generate=True)
                theirs = model.generate(**inputs, do_sample=True, **settings, **one).scores[0][0]
                arguments = for_generate(inputs, **settings)
                model.generate(**arguments, **one)
                kept = torch.zeros(12)
                for token, p in ours(arguments).samplers[0].top(ours(arguments)._rows, 12):
                    kept[token] = p
                torch.testing.assert_close(kept, theirs.softmax(0))

    def test_keywords_of_generate(self):
        model = tiny_model()
        more = dict(max_new_tokens=9, suppress_tokens=[2, 3], do_sample=False)
        more["logits_processor"] = [lambda ids, scores: scores.flip(1)]
        made = model.generate(**for_generate(BATCH, **more))
        self.assertTrue(made.equal(model.generate(**BATCH, **more)))
        for output in [
            model.generate(**for_generate(ONE, **SETTINGS), num_return_sequences=2, **OUTPUT),
            model.generate(**for_generate(ONE, **SETTINGS, num_return_sequences=2), **OUTPUT),
        ]:
            self.check(output, ["1,2,1,2"] * 2)

    def test_neighbouring_seeds_share_no_text(self):
        more = dict(num_return_sequences=4, max_new_tokens=20)
        runs = [tiny_model().generate(**for_generate(ONE, seed=seed), **more) for seed in range(3)]
        self.assertEqual(len(torch.cat(runs).unique(dim=0)), 12)

    def test_dry_has_its_breakers(self):
        model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
        tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
        inputs = tokenizer("a\uff1ab c\na\uff1ab c\na\uff1ab c\na", return_tensors="pt")
        dry = dict(temp=0, dry_multiplier=9, tokenizer=tokenizer, max_new_tokens=8)
        texts = set()
        for breakers in None, [], ["\uff1a"]:
            with record(model, "dry") as recording:
                ids = model.generate(**for_generate(inputs, dry_sequence_breaker=breakers, **dry))
            replay = ["sample", "-q", "--replay", "--format", "ids", *recording.paths]
            made = tuple(ids[0, -8:].tolist())
            self.assertEqual(tuple(map(int, subprocess.check_output(replay).split())), made)
            texts.add(made)
        self.assertEqual(len(texts), 3)

    def test_what_cannot_work_says_why(self):
        for part, settings, more in [
            ("tokenizer", dict(dry_multiplier=0.8), {}),
            ("input_ids", dict(prompt=[1]), {}),
            ("one setting", dict(temp=1, temperature=2), {}),
            ("num_beams", dict(num_beams=2), {}),
            ("assistant_model", dict(assistant_model=tiny_model()), {}),
            ("assistant_model", {}, dict(assistant_model=tiny_model())),
        ]:
            with self.subTest(part), self.assertRaisesRegex(ValueError, part):
                tiny_model().generate(**for_generate(ONE, **settings), **more, **OUTPUT)

    def test_a_forced_token_is_not_taken_for_beam_search(self):
        model = tiny_t5(forced_bos_token_id=7)
        made = model.generate(**BATCH, logits_processor=[LogitsProcessor()], max_new_tokens=3)
        self.assertEqual(made[:, 1].tolist(), [7, 7])
        with self.assertRaisesRegex(ValueError, "beam search"):
            model.generate(**ONE, logits_processor=[LogitsProcessor()], num_beams=2, **OUTPUT)

    def test_a_sequence_ends_before_the_others(self):
        output = tiny_model(eos_token_id=3).generate(**for_generate(BATCH, **SETTINGS), **OUTPUT)
        self.assertEqual(sorted(output.sequences[:, -1].tolist())[0], 0)
        self.check(output, ["5,6", "1,2,1,2"], "--stop-token", 3)

    def test_the_processor_alone(self):
        processor = LogitsProcessor(attention_mask=BATCH["attention_mask"], **SETTINGS)
        more = dict(do_sample=True, temperature=5.0, top_k=3, top_p=0.5, num_return_sequences=2)
        output = tiny_model().generate(**BATCH, logits_processor=[processor], **more, **OUTPUT)
        self.check(output, ["5,6", "5,6", "1,2,1,2", "1,2,1,2"])

    def test_an_encoder_and_decoder(self):
        self.check(tiny_t5().generate(**for_generate(BATCH, **SETTINGS), **OUTPUT), ["0", "0"])
        inputs = {**BATCH, "decoder_input_ids": torch.tensor([[0, 3, 4, 5]] * 2)}
        self.check(tiny_t5().generate(**for_generate(inputs, **SETTINGS), **OUTPUT), ["0,3-5"] * 2)

    def test_a_second_call_must_continue_the_first(self):
        model, arguments = tiny_model(), for_generate(ONE, **SETTINGS)
        half = model.generate(**arguments, max_new_tokens=5)
        with self.assertRaisesRegex(ValueError, "needs a new"):
            model.generate(**arguments, max_new_tokens=5)
        whole = model.generate(**{**arguments, "input_ids": half}, max_new_tokens=5)
        self.assertTrue(whole.equal(model.generate(**for_generate(ONE, **SETTINGS), max_length=14)))

    def test_other_ways_of_decoding_are_refused(self):
        for part, more in [
            ("beam search", dict(num_beams=2)),
            ("beam search", dict(num_beams=2, do_sample=True)),
            ("assisted", dict(assistant_model=tiny_model())),
            ("assisted", dict(prompt_lookup_num_tokens=2)),
        ]:
            with self.subTest(more), self.assertRaisesRegex(ValueError, part):
                processors = [LogitsProcessor(**SETTINGS)]
                tiny_model().generate(**ONE, logits_processor=processors, **more, **OUTPUT)

    def test_the_manual(self):
        failed, tried = doctest.testfile("examples.txt", module_relative=False)
        self.assertEqual(failed, 0)
        self.assertGreater(tried, 17)
        (dump,) = glob.glob("runs/*0002*")
        text = subprocess.check_output(["sample", "--replay", "--format", "text", dump], text=True)
        self.assertEqual(text.rstrip(), " high in the country after the")


torch.set_num_threads(1)
unittest.main()
