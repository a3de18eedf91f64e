/**
 * English words for synthetic prompts, the commonest first. After a space, each is one token in the vocabularies of
 * GPT-2, SmolLM2, T5, BERT and XLM-RoBERTa alike, so it is very likely one token in any other model's too.
 */
export const WORDS = `
the of and to in was is for as on with that his by at from it her had an were you be she are but which not or have my
him one this me has also up their first out who been they into all would its time two said about when over more other
can after back them then there like so only could what no where made than through we before just some years do down
between new now will three most around year used such being well during know against under later did part known off
while people until way didn your both many get became head second work any still again born even eyes including took
long team season family see right same called name because film found much school going won place away day left hand
since these how make number each life area man four go here very played released never began album home last too held
several own take end series want use another city side may came face think game those high early looked state small
thought went world good us group along few little following something set old located music former room next got
father house body started town our line large population company member five single age moved should century
government built come best show within look men door without need wasn water system knew every turned asked wanted
building received song served though felt station band local public himself different death say night behind children
members near saw together son voice village hands help due top told open published third play across put final often
include main having once ever let book led gave late front find club included species form opened mother women enough
must power really making half order might given million times days point full service major original become seen north
six love national lost run couldn career always country air tell south worked woman player almost war married
continued close black short using history returned light car sure things better support among feet anything district
feel great level written games others already title story law thing record role however students white control least
inside land give community hard non produced round period business various does present wife far taken per reached
version working young live created living appeared case done important position office looking total general class
production football party brother keep mind free hair announced either nothing moment followed wrote why election lead
words course considered arms political west ground further church less site toward described works heart past military
heard field human soon playing trying television mouth although taking win fire program tried outside daughter someone
match closed region above months road brought move leave am low person services points miles stop rest doing needed
release floor start sound call real dark research finished language change sent upon track hit event term example
similar return fact pulled stood says ran yet result developed girl areas signed decided seemed turn race common video
blood art red added rather met director addition design average minutes available bed coming friend idea kind
everything running care finally popular mean teams probably usually project social possible word instead herself style
money else table current features special events character sold debut process currently education placed lot quickly
forward seven arm week myself big deep space smile episode hours whole wouldn designed strong training changed stage
involved towards leading police eight kept study largest child eventually private modern throughout getting attack
talk longer songs alone wide dead shot force today friends center believe size ship completed gone rock radio below
entire families league includes type lived official range hold president passed means forces lips guitar food wall
spent hear reported sister morning especially itself post bit groups raised sometimes schools leaving central female
college provided players actually stopped doesn books fight allowed beginning parents coach saying previous action
happened future court degree phone countries breath river matter list self parts provide cut shows plan interest fell
earlier ended attention lower nearly bad older stay certain blue try makes movement states moving data model date
section deal skin middle success summer island length husband reason anyone forced via base job covered successful
rights cover writing related goal takes true weeks opening novel meet gold mid standing whom feeling boy higher leader
heavy fall question sense energy meeting themselves board mine meant market required battle campaign runs active
contract clear previously health complete couple sea systems listed caught tournament author holding offered personal
artist studio capital regular ask giving month news read managed helped student natural industry decision quite media
engine hour property structure ago ready generally practice caused division speed thinking completely primary mostly
magazine collection understand route highest particular films lines network loss carried direction green location
producer according view distance problem tour western income appearance access street surface arrived becoming whether
figure stand issue window wrong pain everyone lives issues park slowly act bring key comes fine cold famous additional
individual goals minute reach talking movie glass paper studies standard terms experience watched staff starting
subject break eye evidence foot companies create guy simply numerous increased twenty award officer material male
plant step unit except answer report response commercial edition trade science shown rate failed changes limited
larger cause waiting cost manager activities likely allow directly associated effect straight hot management girls
expected chance cast centre chair hurt problems walk programs characters edge pay maybe corner majority medical
attempt command names train economic feature source agreed remember senior annual results religious appears musical
fast security selected double complex hospital chief filled beautiful plans metal piece recording nature legal looks
cases scene marriage specific theory discovered culture university metres continue meaning cell separate cross
increase test computer slightly tree status variety pretty realized pass provides recent score drive financial showed
stories operation gaze sitting society hope actor follow technology happy focus policy spread situation watch touch
cannot mile expression exactly suddenly weight dance places appear difficult anti numbers star department removed
value mission sports join serve poor federal silver foreign box hall beyond growing watching direct overall offer
spoke ability safe presence regional planned bar influence share fighting speak hundred die color fear sleep goes oil
sign physical sorry lack memory baby smaller charge multiple amount conditions winner products store civil prior host
soft vote needs rules pressure letter normal levels records paid intended purpose okay historical broadcast rule
simple picked firm serious featuring highly mentioned choice replied percent cities crew flight knowledge editor
elements function newspaper recently cultural brown twice truth quality border seconds wait ahead build image
professor bank medal text broken seems channel loved effort fully label assistant powerful pair positive gives remain
kitchen easy produce approach minor basis visit finish rose coast effects supposed residents seem owner walking press
risk taught review council seeing province ones travel projects equipment spot heat potential capacity growth teacher
turning strength beat wind camp perhaps mountain contact fellow necessary workers ball horse ways questions protect
gas activity bottom screen treatment easily dedicated warm perfect website piano efforts sort offers executive save
draw master boys initial prominent damage online begin youth account bought agreement campus prison product secret
guess huge types split estate housing happen therefore sun article steps telling slow wants wearing escape drama mass
pick gets pull focused facilities notable connected operating machine academic concept search traffic greater hotel
shared typically scale leg pieces empty safety continues yellow historic content picture evening method trial solo
driver spring whatever reading clothes code sit stomach leaders museum chart platform birth fish trust boat basic
painting nice path sources block conference parties clubs crowd calling peace knows lake speaking unique receive semi
noticed format coffee digital guard tall setting partner claim temple animals classes providing learned carry possibly
tonight shape brain etc thoughts background models tone quiet wood bus write software flat marked tight finger
critical humans quick sight pop card analysis identified champion protection tax dress allows avoid leadership actress
guest steel knowing electric disease grade roof entirely applied drink interview exchange reasons page dog agent
teaching advanced wish existing vehicle develop planning facility notes winter audience household creation keeping
claims dry guys opposite explained difference actions yard animal afraid rural yourself silence authority windows
surprised crime reports driving reviews missing inspired impact injury surprise billion learning union creating
festival literature letters apartment comedy nation connection message note engineer sounds scientific sales theme
clearly trouble bag silent daily ending reference concert prevent answered portion formation learn quarter baseball
trip worth perform airport enter honor condition supply materials volume interested laws relief fans sky effective
tradition minister extra entitled sites committee farm industrial frequently display transport judge reaction price
defense send urban pilot reality arts soul catch generation apart drop magic height resources principal rich entry
worry doctor rank bright showing finding missed target vehicles dinner lyrics motion strange prepared check thousand
earth transfer nor clean rooms laugh anyway rare speech exist phase kids details methods counter wine opposition
permanent joint approved brief doubt brand wild chose shall port sweet fun asking mom relations combat chain shop
proved ideas address explain increasing conflict worse selling vision dad core respect storm promotion anymore
receiving ride maximum cancer dream economy identity subsequent statement skills funding truck frame yes fiction
accident fit poet suit object desire flow articles origin represent dangerous weather fuel bedroom aid plane concerned
global please nuclear fixed royal lie handle launch violence failure sector sharp developing technical otherwise
attached actual advantage multi grow wear stuff signal cool images tied cup gain negative category restaurant
journalist accept helping mayor usual registered buy patients internal regarding afternoon notice threat promise
freedom breaking device lap extremely capable qualified items adult rain greatest architect equal occur graduate
worried somewhere pocket homes stock religion aware fresh importance incident domestic camera challenge familiar
hearing spend concern map crazy pool worldwide climate lawyer apparently bill mark pale demand selection request hole
employees task sell biggest strike establish protein dates shooting solid interior garden improve wonder promote
hidden consider drawing weapon properties understood fashion affected junior landing flowers beach programme contain
fair wedding advance behavior realize certainly hill massive thousands personnel dating opera causes push foundation
pleasure sale fly costs raise views formal typical stadium vice users hoping values carefully broad maintain operate
offering mention stupid attend somewhat require credit manner committed impossible lip courses criminal smell proper
purchase changing budget agency user sport cards sick hate capture comic electronic wheel zone choose constant reserve
spirit pattern compete reduce regularly tired feed plus snow techniques plate falls jazz tank loan opinion rugby
journal moments shock mental tomorrow session charges protected enjoyed plot measure friendly throw lit teachers file
decide determine documents bear distinct replace extension equivalent fallen willing ensure worst somehow cousin favor
journey contrast planet calm concrete profit businesses parking owners draft forget inner assistance bathroom indicate
tropical tie progress solution taste visible link storage mobile favorite pages truly count string hip listen busy
stream obvious cycle trail web weekend lady medium option makeup investment jump roll treated flag danger glad visual
medicine municipal acid folk testing add survive devices severe shoot shift mirror forever poverty faith balance
contest relative emergency marine reputation pack benefit rating classic tunnel unusual element beauty chemical beer
justice smooth gift limit wake requires factor factors adding pictures pink agree stuck secure bottle patient cry
expect horror spending grand instance definitely gate aspects imagine golden clothing sending mode prove guilty thanks
fan script jobs eleven anywhere membership scheme fill easier manage mix visitors eating commission policies parallel
poem achieve miss labor technique crisis destroy seriously tools tennis god obviously enjoy movies vocal strategy gene
advice sleeping listening tip provincial designer describe rates suffering tons useful context copy struggle protest
kick sentence debate ranking correct happening immediate organ tea crash grip illegal stare tests grant totally fruit
shoes prime indeed definition appeal colors gender domain remove seeking agents customers net franchise pure visiting
coverage cave spell palm intense plastic document jeans proposal fund lock odd reform shake cat exception dollars
expensive minimum conduct landscape passage admit rough medieval print birthday injuries colour twin talent happens
license shower swimming cash bent bay lunch critic symbol panel output motor ocean violent survey insurance refer blow
suggest shopping lift false terminal resolution ratio bone uniform schedule artistic arrest assist vast rival boss
audio apply surgery guests chapter fault circuit creature cable rapid extent cabinet stable occasion extreme wondering
girlfriend exact decisions amateur discussion perfectly permission trading pitch mill liquid stick profile spiritual
argument till penalty identify disc plain searching diameter marketing corporate teach mistake possession creative
employment recognize thank benefits decline intention behalf discuss obtain latest alcohol blade funny forgotten
apparent literally habitat respond external exit carbon sharing photo posted strip adults button instrument mad angle
mail belief romantic grab guide pregnant confusion sang victim pace agencies terrible emotional layer segment detailed
partners genre remote breakfast shadow transition defend muscle parent detail attorney cargo distant frequent
excellent pounds component machines percentage grave paying videos venue conclusion funeral confidence scholar stress
mood tend helps stroke electoral paint expert solar tension tape operator sugar arrive rifle assets options reporter
practical debt suppose abuse dealing bigger cap regime exercise suitable links flash fairly sole zero convention climb
delivery sad burn relation pursue tool atmosphere wider essential load milk sheet express smart salt bid sample switch
instant proud awareness sessions elsewhere spin lucky luck prince sing amazing desert illness repair dam spun wealth
crimes automatic hop affect mechanism retail gear bonus weird files venture fate clan monument affair prepare activist
legend dual strategic reveal dominant bond cream compound random battery exclusive monster golf jury revenue
friendship raw tube reply pit ongoing cloud diverse initiative blind internet excited fee phrase pleased client
welcome comfort everywhere sensitive slide ticket root dramatic gap moral absolutely dispute discover superior treat
package wonderful hang telephone bell slip regard bowl honest speaker impressed prices error comment fantasy furniture
linear earn expand accessible innocent vertical charter exposure submitted eligible messages garage lots genetic nurse
index dependent physician stretch plates margin knock valuable emotion constantly scientist patrol conversion relevant
drum properly respective extend attitude taxes connect clients lover depression assume emphasis personally comparison
sum recovery coaching reception passion bases oxygen convince photos aspect comments adventure objective recipient fed
intent cinema canal super liberal bat meal worship pole plenty payment witness rice mask radar whenever skull
impressive input collective employee procedure tourist challenges loop outdoor collect cotton situations serial
circles finance absolute struggling deliver efficient skill monthly flood organic experiment citizen ideal formula
variable sweat fat virus holiday trick mainstream summit reflect usage solutions logo symptoms capita revolution
vulnerable accurate tough resort swing updated excitement verse mystery prayer healthy lab register consistent
bachelor suspect efficiency encounter servant fabric survival variant divorce yesterday handling customer alien tale
yeah joke custom bread engagement hardware stem arena pride curious drag ban stake pen veteran fix fluid artificial
select signature commitment radical circular celebrate bike consist framework colleagues engage craft trace regardless
encourage posts impression hug magnetic topic attractive fake fame brush ignore brilliant consumer functional readers
universal bore bags span virtual lessons pile variation honey database interface dialogue affiliate companion mere
patent sake humor labour trap spare followers crystal shipping afford elite explore assessment crack volunteer recover
contribute fail introduce succession coup sensation mini trunk satisfied experts invitation calendar joy logic cooking
exterior neutral mall involve monitor angel suffer guidance raid alarm trio enabled appreciate urge dollar tender
diesel chocolate orbit fool item disorder march infection regret fur lovely sacrifice bin egg resource excuse
favourite loyal specialist download reserved recall behaviour blank permit courage mutual bitter ritual horrible
millions valid dialect triple judgment farmer tag buying improving tune terrain creator happiness routine eventual rid
vital keyboard syndrome chicken democratic barn unexpected centres resist provision prefer discipline log cleaning
editorial succeed strict outcome corps barrier curriculum trailer define advocate pipe construct monitoring seal
checking grateful solve grain reasonable repeat breed consultant anime manual generate ensemble quantum profession
cheese suite substance transit coin confident thesis accent skirt casting consent dynamic ourselves bunch manga
romance gut acquire decrease lobby layout reader vinyl server heaven attract rent draws pot chances cook cent mature
hosting trigger hybrid proven lifestyle referendum privacy algorithm fees ridiculous cop intact pretend smoking
developer somebody cluster voyage horizontal deserve innovative absent patron tickets dimensions scandal patch publish
export photograph compact excess spectrum gorgeous workshops nest possess currency trend suggestion costume laser
integral classroom evident casual refuse fraud crucial gross pleasant minimal disabled lecture mouse hook instructor
fog migration essay implement alert disk backup convert ski pin rebel relax disappear zones mild anxiety cute strain
precise bout tips evaluation bacteria wrap everybody stole withdraw react enterprise email slot odds console spy habit
teenager chaos ruin commerce blog reliable reward hotels gym sponsor refuge powder carpet proportion receptor workshop
resolve portal cake boot bath stack cheap dome celebrity mineral hub incredible robot proceed continent dock choosing
pub retire twist opinions abandon abstract pet lamp boom snap rally navigation favorable socialist corn pump cure
exciting cottage cruel swim everyday demo adopt modest cruise differ treasure trainer innovation transform protocol
crush outfit streaming employer chip pour provider remind propaganda basically bolt cartoon infant detect surprising
violation premier dressing successive pupil diplomat pastor kit mortal fruits fossil automobile gameplay expertise
taxi pollution examine mentor enhance chill guarantee prospect vegetables fatal dig beta screening charm update
elegant dealer vacation websites apple feminist visa fiscal acceptable filter rigid licence compatible cognitive
excessive neighbor bull exam interact portfolio clinic senator submit civic starter wisdom observe toilet juice auto
vacuum gentleman cart confirm banner container verb thread rational combine quest informal complaint math cement dim
laptop plaque preference app temper counsel scenario fitness irregular fiber alumni comparable upgrade sprint heel
computing wireless flip brutal surge systematic inform depend employ basket pad agenda pension default emerge tap
alter analog feedback applicable screw lung guidelines soup flexible menu warrant generic stamp module chips tattoo
noon chat chronic pan divide trim gambling blend tech highlight click plasma assumption pizza spray clip rental marker
puzzle olive catalogue chef exotic drift motto amino butter dose import singular offshore exceed forum folks gaming
intend invite cuisine inevitable compliance spiral explicit facial boost blink circa pose compare marathon scar roller
tram miracle declare ramp arrange insight interval recruit deposit muscular sauce donation sandwich casino complement
patience tug monarch fulfill catalog tract reside scratch poster triumph semester tumor edit generator rod controller
instinct outlet rude merge helpful lid trauma convenient spark grim fantastic viral urgent crawl adjust scan postal
awesome plural resume summary assure diploma humid portable assess accomplish drill sensor plug fond tire fin
conscience confession dental slogan tragic lunar peculiar bug supplement bizarre tub posting pays inferior updates
galaxy privilege immortal addiction stunning medication motivation insect poker icon quote interfere pyramid camping
merit authentic tablet networking texture hopefully extract coral zombie nominal nail rub exhaust pie deficit investor
gossip marginal metro spill insult expose replica laundry posterior revision anterior donor indirect adapt scrap
flavor premium advent pastoral meditation mortgage probable sustain voter distract stereo packaging sentiment
ancestral ceramic bail organism predict notebook gases thorough optimal wax robust slim jam tutor neat invest utilize
inherent conclude printer micro deadline idol salmon inspector cardiac freelance vintage propose gig focal install
parameter motif conception mutation strap perfection fragment font mural motive messenger diabetes stir monumental
setup recommend absorb pedal periodic diagram stark incorrect gradual soda fatigue correspond bureau norm cookies
vibrant lime pepper ultra compose concession desktop mast shine affordable ambition aura complain browser supplier
violet interpret attendant emblem mechanic skip concurrent render oven exploit interrupt cancel impress indicator
podcast insist petrol militant slab gum advise gal conceptual ambient energetic perfume lever critique surf invade
nutrition tablets trait diagnostic dessert metabolism formidable abrupt bacon recipe bilateral yoga descend multimedia
delta hi confess bait hormone coherent scroll prop compliment absurd vest mold puppy thankful capsule cache inclusive
banana pill vent cerebral transmit drone mosaic folder tandem nun sediment slots precedent invalid floral hobby mint
mat spa diagonal catering pharmacy lemon insert unlimited nap accord pod snack audit tentative vine ale discount
cocktail ample disagree rug graffiti protector manifest entertain evolve dinosaur govern dire incentive styling apps
tribunal flu defect restrict vitamin info parcel magnet tsunami flux swap newsletter broker ignorant forecast
medicinal abdominal cereal ingredient comprehend paste paragraph bio inspect sensible password poses spectacle cookie
elastic tags squash commence superb euros booking massage dice vendor paradigm fibre pat tomato disrupt turbulent
serpent conform limitation insulin disturb martyr transplant autism splendid astronaut lieu blogs consult regulator
gel assign intro adorable drastic euro reflex template seminar
`
  .trim()
  .split(/\s+/);
